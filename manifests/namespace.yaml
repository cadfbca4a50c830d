apiVersion: v1
kind: Namespace
metadata:
  name: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
