apiVersion: apps/v1
kind: Deployment
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
spec:
  replicas: 2 # a leader and a standby
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: sliceway-controller
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: sliceway:0.1.0
          command: [python, -m, sliceway, controller, --config=/etc/sliceway/config.yaml]
          ports:
            - {name: coordinator, containerPort: 7443}
            - {name: metrics, containerPort: 8080}
          # Memory grows with the fleet, so there is no limit that would suit every cluster.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          # Patient, because the probes share an event loop with the listing of a large cluster.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 6
          # Patient too: agents cannot reconnect to a leader that the Service has dropped.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sliceway, readOnly: true}
      volumes:
        - name: config
          configMap: {name: sliceway-controller}
---
# Agents connect here. Only the leader listens; an agent that reaches the standby is refused and tries again.
apiVersion: v1
kind: Service
metadata:
  name: sliceway-coordinator
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
spec:
  selector: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
  ports:
    - {name: coordinator, port: 7443, targetPort: coordinator}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
