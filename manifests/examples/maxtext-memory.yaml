# Unmodified MaxText with its emergency checkpoints in the workers' RAM: every 20 steps there, and every 2,000
# in storage. The API server and the controller accept this file. It has not run on TPUs. On CPUs, MaxText 0.2.7
# with Orbax 0.12.13 saves with these flags but cannot restore: see docs/training-scripts.md before you use them.
#
# Bring: an image with MaxText, and a ReadWriteMany claim called `training`.
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: maxtext-memory
spec:
  accelerator: v5e-256
  slices: 4   # slice 0 keeps no copy in RAM, so it takes three slices to survive the loss of any one
  spareSlices: 1
  checkpoint:
    dir: /mnt/training/runs/llama-memory/checkpoints   # base_output_directory/run_name/checkpoints
    format: Orbax
    memory:
      size: 8Gi   # at least three times a worker's share: 7 billion parameters x 12 bytes / 64 hosts = 1.3 GB
  progress:
    logPattern: 'completed step: (\d+)'
  template:
    spec:
      # With enable_autocheckpoint, MaxText saves on SIGTERM. This is how long it may take.
      terminationGracePeriodSeconds: 300
      containers:
        - name: main
          image: your-maxtext-image
          command:
            - python3
            - -m
            - maxtext.trainers.pre_train.train
            - src/maxtext/configs/base.yml
            - model_name=llama2-7b
            - per_device_batch_size=4
            - steps=10000
            - dataset_type=synthetic
            - run_name=llama-memory
            - base_output_directory=/mnt/training/runs
            - checkpoint_period=2000
            - enable_autocheckpoint=true
            - enable_emergency_checkpoint=true
            - local_checkpoint_directory=$(SLICEWAY_MEMORY_DIR)
            - local_checkpoint_period=20
            # Your base.yml's mesh_axes, with `data` moved to the front. Orbax takes the first axis for the
            # replicas, and saves nothing in RAM if its size is 1, as `diloco`'s is.
            - "mesh_axes=[data,diloco,stage,fsdp,fsdp_transpose,context,context_usp_ulysses,\
              context_autoregressive,tensor,tensor_sequence,expert,autoregressive]"
          resources:
            limits: {google.com/tpu: 4}
          volumeMounts:
            - {name: training, mountPath: /mnt/training}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: training}
