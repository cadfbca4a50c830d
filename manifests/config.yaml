# The controller reads this when it starts. `sliceway install` never overwrites it, unless given --config.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
data:
  config.yaml: |
    version: 1
    namespace: sliceway-system
    coordinator:
      listen: 0.0.0.0:7443
      address: sliceway-coordinator.sliceway-system.svc:7443
    metrics:
      listen: 0.0.0.0:8080
