{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-controller
  labels:
    app.kubernetes.io/name: sliceway
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - multislicejobs
  verbs:
  - get
  - list
  - watch
  - delete
- apiGroups:
  - sliceway.dev
  resources:
  - multislicejobs/status
  verbs:
  - update
- apiGroups:
  - sliceway.dev
  resources:
  - queues
  verbs:
  - list
  - watch
- apiGroups:
  - sliceway.dev
  resources:
  - queues/status
  verbs:
  - patch
- apiGroups:
  - sliceway.dev
  resources:
  - usagerecords
  verbs:
  - get
  - list
  - create
  - update
  - deletecollection
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/binding
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
  - patch
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  - create
  - deletecollection
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - get
  - patch
- apiGroups:
  - ''
  resources:
  - persistentvolumes
  verbs:
  - get
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  - storageclasses
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - list
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sliceway-controller
  labels:
    app.kubernetes.io/name: sliceway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sliceway-controller
subjects:
- kind: ServiceAccount
  name: sliceway-controller
  namespace: sliceway-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - sliceway-controller
  verbs:
  - get
  - update
  - patch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - sliceway-coordinator
  verbs:
  - get
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - podtemplates
  verbs:
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels:
    app.kubernetes.io/name: sliceway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sliceway-controller
subjects:
- kind: ServiceAccount
  name: sliceway-controller
  namespace: sliceway-system
