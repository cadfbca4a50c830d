{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: controller
data:
  config.yaml: {{ toYaml .Values.config | toJson }}
