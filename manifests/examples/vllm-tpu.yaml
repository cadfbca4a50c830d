# vLLM on Cloud TPU: each replica is a LeaderWorkerSet group on the four hosts of one v5e-16.
# It has not run on a TPU, nor under the LeaderWorkerSet controller. The commands follow that project's example.
#
# Bring: LeaderWorkerSet, whose webhook sets the TPU variables, and a Secret `hugging-face` with the key `token`.
apiVersion: sliceway.dev/v1
kind: Queue
metadata:
  name: serving-v5e
spec:
  quota: {v5e: 64}   # the peak: four groups. Training borrows what they leave idle.
  namespaces: [default]
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm-tpu
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 4   # the slice's hosts
    workerTemplate:   # with no leaderTemplate, the leader uses it too
      metadata:
        labels: {sliceway.dev/queue: serving-v5e, sliceway.dev/accelerator: v5e-16}
      spec:
        schedulerName: sliceway
        tolerations:
          - {key: google.com/tpu, operator: Exists}
        containers:
          - name: vllm
            image: vllm/vllm-tpu:latest
            command:
              - bash
              - -c
              - |
                ray=/workspace/vllm/examples/online_serving/multi-node-serving.sh
                [ "$RANK" = 0 ] || exec bash $ray worker --ray_address="$LWS_LEADER_ADDRESS"
                bash $ray leader --ray_cluster_size="$LWS_GROUP_SIZE"
                exec vllm serve meta-llama/Llama-3.3-70B-Instruct --port=8080 --tensor-parallel-size=16
            env:
              - name: RANK
                valueFrom:
                  fieldRef: {fieldPath: "metadata.labels['leaderworkerset.sigs.k8s.io/worker-index']"}
              - name: HF_TOKEN
                valueFrom:
                  secretKeyRef: {name: hugging-face, key: token}
            resources:
              limits: {google.com/tpu: 4}
            readinessProbe:   # only the leader listens
              exec:
                command: [bash, -c, '[ "$RANK" != 0 ] || : < /dev/tcp/127.0.0.1/8080']
            volumeMounts:
              - {name: shared-memory, mountPath: /dev/shm}
        volumes:
          - name: shared-memory
            emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm-tpu-leaders   # LeaderWorkerSet makes a headless Service with the set's own name
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: vllm-tpu
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - {port: 8080}
