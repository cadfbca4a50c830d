{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: controller
spec:
  replicas: {{ .Values.controller.replicas | toJson }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: sliceway
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sliceway
        app.kubernetes.io/component: controller
      {{- with merge (dict "sliceway.dev/config-digest" (toYaml .Values.config | sha256sum | trunc 16)) (.Values.controller.podAnnotations | default dict) }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: sliceway-controller
      enableServiceLinks: false
      {{- with .Values.controller.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: controller
        image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | toJson }}
        command:
        - python
        - -m
        - sliceway
        - controller
        - --config=/etc/sliceway/config.yaml
        ports:
        - name: coordinator
          containerPort: 7443
        - name: metrics
          containerPort: 8080
        {{- with .Values.controller.resources }}
        resources: {{ toJson . }}
        {{- end }}
        startupProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 180
        livenessProbe:
          httpGet:
            path: /healthz
            port: metrics
          periodSeconds: 20
          timeoutSeconds: 20
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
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
        - name: config
          mountPath: /etc/sliceway
          readOnly: true
      volumes:
      - name: config
        configMap:
          name: sliceway-controller
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.controller.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: sliceway-coordinator
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: controller
  annotations:
    helm.sh/resource-policy: keep
spec:
  selector:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: controller
  ports:
  - name: coordinator
    port: 7443
    targetPort: coordinator
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sliceway
      app.kubernetes.io/component: controller
