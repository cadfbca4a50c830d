apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
spec:
  entrypoint: python /code/tune.py --pid $$
  backoffLimit: 2
  activeDeadlineSeconds: 5400
  shutdownAfterJobFinishes: true
  runtimeEnvYAML: |
    env_vars:
      MODE: fast
  rayClusterSpec:
    rayVersion: 2.61.0
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: example.com/ray:1
              env:
                - {name: TOKEN_FILE, value: /code/token}
                - {name: JAX_PLATFORMS, value: cpu}
              volumeMounts:
                - {name: code, mountPath: /code}
          volumes:
            - name: code
              configMap: {name: tune-code, defaultMode: 0400}
    workerGroupSpecs:
      - groupName: tpus
        replicas: 3
        numOfHosts: 4
        template:
          spec:
            nodeSelector:
              cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
              cloud.google.com/gke-tpu-topology: 4x4
            containers:
              - name: worker
                image: example.com/ray:1
                resources:
                  limits: {google.com/tpu: "4"}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tune-code
data:
  tune.py: |
    print("tuning")
  rate: "1e3"
