# A stand-in for a model server, and an elastic job that borrows the rest of the fleet.
# docs/serving.md walks through it on `sliceway dev up --fleet v5e-4=4`.
apiVersion: sliceway.dev/v1
kind: Queue
metadata:
  name: serving
spec:
  quota: {v5e: 12}   # the peak: three replicas
  namespaces: [default]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}   # so that a rollout needs no chips beyond the quota
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat, sliceway.dev/queue: serving, sliceway.dev/accelerator: v5e-4}
    spec:
      schedulerName: sliceway
      tolerations:
        - {key: google.com/tpu, operator: Exists}
      containers:
        - name: main
          image: unused-on-the-dev-cluster
          command: [sleep, infinity]
          resources:
            limits: {google.com/tpu: 4}
---
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: elastic
spec:
  accelerator: v5e-4
  slices: 3
  minSlices: 1
  checkpoint:
    dir: /tmp/sliceway-elastic   # remove it to start afresh
  template:
    spec:
      containers:
        - name: main
          image: unused-on-the-dev-cluster
          command: [python, -m, sliceway.demo.train, --steps=100000, --layers=1, --min-step-seconds=0.5]
          volumeMounts:
            - {name: training, mountPath: /tmp/sliceway-elastic}
      volumes:
        - name: training
          hostPath: {path: /tmp/sliceway-elastic, type: DirectoryOrCreate}
