# Unmodified MaxText on GKE, compiled by its own train_compile while the job waits.
# The API server and the controller accept this file; it has not run on TPUs.
#
# Bring: an image with MaxText, named by digest because the name is part of the cache key, and a
# ReadWriteMany claim called `training`. MaxText opens the compiled step as a plain file, so the cache
# cannot be a gs:// URL.
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: maxtext
spec:
  accelerator: v5e-256
  slices: 4
  spareSlices: 1
  compile:
    command:
      - sh
      - -c
      - >-
        exec python3 -m maxtext.trainers.pre_train.train_compile $SETTINGS
        compile_topology=$SLICEWAY_ACCELERATOR
        compile_topology_num_slices=$SLICEWAY_NUM_SLICES
        compiled_trainstep_file=$SLICEWAY_COMPILE_DIR/step.pickle
    cacheDir: /mnt/training/compiled
    resources:
      requests: {cpu: "16", memory: 64Gi}
  checkpoint:
    dir: /mnt/training/runs/llama/checkpoints   # base_output_directory/run_name/checkpoints
    format: Orbax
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
            - sh
            - -c
            - >-
              exec python3 -m maxtext.trainers.pre_train.train $SETTINGS
              compiled_trainstep_file=$SLICEWAY_COMPILE_DIR/step.pickle
              jax_cache_dir=$JAX_COMPILATION_CACHE_DIR
          env:
            # One list for both commands: the learning rate and the number of steps are compiled in.
            - name: SETTINGS
              value: >-
                src/maxtext/configs/base.yml
                model_name=llama2-7b per_device_batch_size=4 steps=10000 dataset_type=synthetic
                run_name=llama base_output_directory=/mnt/training/runs
                checkpoint_period=500 enable_autocheckpoint=true
          resources:
            limits: {google.com/tpu: 4}
          volumeMounts:
            - {name: training, mountPath: /mnt/training}
      volumes:
        - name: training
          persistentVolumeClaim: {claimName: training}
