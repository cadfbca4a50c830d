# vLLM on Trainium: each replica is one trn2.48xlarge. It has not run on Trainium.
# The image and flags follow the Neuron SDK's quickstart for its vLLM container.
#
# Bring: the Neuron device plugin, and EFA on the hosts or else NEURON_SKIP_EFA_AFFINITY=1.
apiVersion: sliceway.dev/v1
kind: Queue
metadata:
  name: serving-trn2
spec:
  quota: {trn2: 128}   # the peak: eight replicas. Training borrows what they leave idle.
  namespaces: [default]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm-neuron
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}   # it goes on even when the quota is full
  selector:
    matchLabels: {app: vllm-neuron}
  template:
    metadata:
      labels: {app: vllm-neuron, sliceway.dev/queue: serving-trn2, sliceway.dev/accelerator: trn2-16}
    spec:
      schedulerName: sliceway
      terminationGracePeriodSeconds: 120
      tolerations:
        - {key: aws.amazon.com/neuron, operator: Exists}
      containers:
        - name: vllm
          image: public.ecr.aws/neuron/pytorch-inference-vllm-neuronx:0.29.0.1.2.0-neuronx-py314-sdk2.33.0-ubuntu26.04
          command: [vllm, serve, openai/gpt-oss-20b]
          args:
            - --port=8080
            - --tensor-parallel-size=8   # raise it for a larger model, up to the host's NeuronCores
            - --max-model-len=10240
            - --max-num-batched-tokens=2048
            - --max-num-seqs=2
            - '--hf-overrides={"quantization_config": {}}'
            - '--additional-config={"neuron_config": {"num_batched_tokens_buckets": [2048], "num_seqs_buckets": [2]}}'
          resources:
            limits: {aws.amazon.com/neuron: 16}
          securityContext:
            capabilities:
              add: [IPC_LOCK, SYS_ADMIN]
          readinessProbe:
            httpGet: {path: /health, port: 8080}
          lifecycle:
            preStop:
              sleep: {seconds: 60}   # for the proxy to let go, and for requests to finish
---
apiVersion: v1
kind: Service
metadata:
  name: vllm-neuron
spec:
  selector: {app: vllm-neuron}
  ports:
    - {port: 8080}
