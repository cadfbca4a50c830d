{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
{{- if .Values.gateway.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-gateway
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - multislicejobs
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sliceway-gateway
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sliceway-gateway
subjects:
- kind: ServiceAccount
  name: sliceway-gateway
  namespace: sliceway-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
data:
  template.yaml: {{ toYaml .Values.gateway.template | toJson }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: {{ .Values.gateway.storage | toJson }}
  {{- with .Values.gateway.storageClassName }}
  storageClassName: {{ toJson . }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: sliceway
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sliceway
        app.kubernetes.io/component: gateway
      {{- with .Values.gateway.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: sliceway-gateway
      enableServiceLinks: false
      {{- with .Values.gateway.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: gateway
        image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | toJson }}
        command:
        - python
        - -m
        - sliceway
        - gateway
        args: {{ concat (list "--template=/etc/sliceway/template.yaml" "--uploads=/var/lib/sliceway/uploads" "--listen=0.0.0.0:8265" "--address=http://sliceway-gateway.sliceway-system.svc:8265") (.Values.gateway.extraArgs | default list) | toJson }}
        ports:
        - name: ray
          containerPort: 8265
        {{- with .Values.gateway.resources }}
        resources: {{ toJson . }}
        {{- end }}
        startupProbe:
          httpGet:
            path: /healthz
            port: ray
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 180
        livenessProbe:
          httpGet:
            path: /healthz
            port: ray
          periodSeconds: 20
          timeoutSeconds: 20
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /healthz
            port: ray
          periodSeconds: 5
          timeoutSeconds: 20
          failureThreshold: 6
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        volumeMounts:
        - name: template
          mountPath: /etc/sliceway
          readOnly: true
        - name: uploads
          mountPath: /var/lib/sliceway
      volumes:
      - name: template
        configMap:
          name: sliceway-gateway
      - name: uploads
        persistentVolumeClaim:
          claimName: sliceway-gateway
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.gateway.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.gateway.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- with .Values.gateway.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
spec:
  selector:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: gateway
  ports:
  - name: ray
    port: 8265
    targetPort: ray
{{- end }}
