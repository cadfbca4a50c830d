apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: peers
      activeDeadlineSeconds: 3600
      nodeSelector:
        cloud.google.com/gke-accelerator: nvidia-h100-80gb
      containers:
        - name: main
          image: example.com/train:1
          command: [sh, -c, 'echo "I am $JOB/$JOB_COMPLETION_INDEX, led by $HEAD"']
          env:
            - name: JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}
            - {name: HEAD, value: $(JOB)-0.peers}
          resources:
            limits: {nvidia.com/gpu: 8}
