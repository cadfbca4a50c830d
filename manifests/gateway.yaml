# The Ray Jobs API. It acts with each caller's own token; its account only learns which uploads are still in use.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-gateway
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
rules:
  - apiGroups: [sliceway.dev]
    resources: [multislicejobs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sliceway-gateway
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sliceway-gateway}
subjects:
  - {kind: ServiceAccount, name: sliceway-gateway, namespace: sliceway-system}
---
# What every submission starts from. Put your training image here; `sliceway install` never overwrites this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
data:
  template.yaml: |
    apiVersion: sliceway.dev/v1
    kind: MultisliceJob
    spec:
      template:
        spec:
          containers:
            - name: main
              image: rayproject/ray:2.61.0
---
# Uploaded working directories, which a restarted job fetches again. From the default storage class.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
spec:
  replicas: 1 # one for each uploads volume
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
    spec:
      serviceAccountName: sliceway-gateway
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: sliceway:0.1.0
          command: [python, -m, sliceway, gateway]
          args:
            - --template=/etc/sliceway/template.yaml
            - --uploads=/var/lib/sliceway/uploads
            - --listen=0.0.0.0:8265
            - --address=http://sliceway-gateway.sliceway-system.svc:8265
          ports:
            - {name: ray, containerPort: 8265}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          startupProbe:
            httpGet: {path: /healthz, port: ray}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: ray}
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: ray}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: template, mountPath: /etc/sliceway, readOnly: true}
            - {name: uploads, mountPath: /var/lib/sliceway}
      volumes:
        - name: template
          configMap: {name: sliceway-gateway}
        - name: uploads
          persistentVolumeClaim: {claimName: sliceway-gateway}
---
apiVersion: v1
kind: Service
metadata:
  name: sliceway-gateway
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
spec:
  selector: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: gateway}
  ports:
    - {name: ray, port: 8265, targetPort: ray}
