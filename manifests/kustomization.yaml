# `kubectl apply -k manifests/` and `sliceway install` both apply these files, in this order.
# No image is published: build the Dockerfile, and name the result in an overlay (docs/operations.md).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/multislicejobs.yaml
  - crds/queues.yaml
  - crds/usagerecords.yaml
  - namespace.yaml
  - controller-rights.yaml
  - user-roles.yaml
  - flow-control.yaml
  - config.yaml
  - controller.yaml
  - gateway.yaml
