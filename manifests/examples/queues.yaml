# Two teams share 1,536 v5e chips. Each borrows what the other leaves idle, and gives it back on demand.
apiVersion: sliceway.dev/v1
kind: Queue
metadata:
  name: pretraining
spec:
  quota: {v5e: 1024}
  weight: 2
---
apiVersion: sliceway.dev/v1
kind: Queue
metadata:
  name: research
spec:
  quota: {v5e: 512}
  limit: {v5e: 1024}
  namespaces: [default]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: deadline
value: 1000
description: Evicts lower priorities in the same queue, after they have saved.
---
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: ablation
spec:
  accelerator: v5e-256
  slices: 3             # one more than the queue's quota, so it borrows
  queue: research
  priorityClassName: deadline
  timeLimit: 4h         # lets it pass a bigger job that cannot start yet
  template:
    spec:
      containers:
        - name: main
          image: your-training-image
          command: [python, train.py]
