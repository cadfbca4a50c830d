# PyTorch on two Trn2 UltraServers (128 chips), joined by EFA.
# The API server and the controller accept this file; it has not run on Trainium.
#
# Bring: an image with the Neuron SDK and your train.py, a ReadWriteMany claim called `training`, and
# the Neuron and EFA device plugins. Sliceway sets NEURON_RT_ROOT_COMM_ID, the UltraServer variables,
# and torchrun's PET_*: one process for each logical core, so it needs no flags.
#
# This is for PyTorch/XLA, which AWS supports for training up to Neuron SDK 2.29. Its successor,
# TorchNeuron, is a private beta. jax-trn2.yaml needs neither.
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: pytorch-trn2
spec:
  accelerator: trn2-64
  slices: 2
  framework: PyTorch
  compile:
    # Nothing is compiled ahead. The first attempt fills this cache, and restarts and identical jobs read
    # it. The volume must be able to rename files: EFS or FSx, not Mountpoint for S3.
    cacheDir: /mnt/training/compiled
  checkpoint:
    dir: /mnt/training/pytorch-trn2/checkpoints
    format: DCP
  progress:
    logPattern: 'step (\d+)'
  recovery:
    startTimeout: 2h   # the first attempt compiles
  template:
    spec:
      containers:
        - name: main
          image: your-neuron-pytorch-image
          command: [torchrun, train.py]
          env:
            # Two physical cores make one logical core, so a host shows 64. The runtime and the compiler
            # must agree. With 1, Sliceway counts 128.
            - {name: NEURON_LOGICAL_NC_CONFIG, value: "2"}
            # Neuron caches failures too, such as a compilation that a fault cut short.
            - {name: NEURON_CC_FLAGS, value: --logical-nc-config=2 --retry_failed_compilation}
            - {name: FI_PROVIDER, value: efa}
            - {name: FI_EFA_USE_DEVICE_RDMA, value: "1"}
          resources:
            limits:
              aws.amazon.com/neuron: 16
              vpc.amazonaws.com/efa: 16   # all of a host's; `kubectl describe node` gives the number
          volumeMounts:
            - {name: training, mountPath: /mnt/training}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: training}
        - name: shared-memory
          emptyDir: {medium: Memory}
