# The smallest job: two slices, whose eight workers each print their rank.
#
#   kubectl apply -f hello.yaml
#   kubectl wait --for=condition=Succeeded msj/hello
#   kubectl logs -l sliceway.dev/job=hello
apiVersion: sliceway.dev/v1
kind: MultisliceJob
metadata:
  name: hello
spec:
  accelerator: v5e-16   # cpu-1 on kind or minikube
  slices: 2
  template:
    spec:
      containers:
        - name: main
          image: busybox
          command: [sh, -c, 'echo "hello from rank $SLICEWAY_RANK of $SLICEWAY_WORLD_SIZE"']
