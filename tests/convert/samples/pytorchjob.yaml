apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
spec:
  runPolicy:
    backoffLimit: 2
    activeDeadlineSeconds: 7200
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          nodeSelector:
            cloud.google.com/gke-accelerator: nvidia-h100-80gb
          containers:
            - name: pytorch
              image: example.com/train:1
              command: [sh, -c, 'echo "I am $RANK of $WORLD_SIZE, led by $MASTER_ADDR and $STORE"']
              env:
                - {name: STORE, value: "finetune-master-0:1234"}
              resources:
                limits: {nvidia.com/gpu: 8}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
