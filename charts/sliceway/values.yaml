# Written by scripts/generate from manifests/. Edit those, not this.

# Your build of the Dockerfile, for the controller, the gateway and the agent.
image:
  repository: sliceway
  tag: 0.1.0

# For Sliceway's own pods. Training pods pull the image too, in their namespaces.
imagePullSecrets: []

# The controller's configuration (docs/operations.md). A change restarts the controllers.
config:
  version: 1
  namespace: sliceway-system
  coordinator:
    listen: 0.0.0.0:7443
    address: sliceway-coordinator.sliceway-system.svc:7443
  metrics:
    listen: 0.0.0.0:8080

# Two replicas, of which one leads. Size the memory request for your fleet.
controller:
  podAnnotations: {}
  replicas: 2
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sliceway
              app.kubernetes.io/component: controller
  priorityClassName: ''

# The Ray Jobs API. Every submission starts from `template`: put your training image there.
gateway:
  enabled: true
  template:
    apiVersion: sliceway.dev/v1
    kind: MultisliceJob
    spec:
      template:
        spec:
          containers:
          - name: main
            image: rayproject/ray:2.61.0
  storage: 20Gi
  storageClassName: ''
  podAnnotations: {}
  extraArgs: []
  resources:
    requests:
      cpu: 100m
      memory: 256Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  priorityClassName: ''
