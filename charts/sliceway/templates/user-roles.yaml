{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-edit
  labels:
    app.kubernetes.io/name: sliceway
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - multislicejobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-view
  labels:
    app.kubernetes.io/name: sliceway
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - multislicejobs
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-view-fleet
  labels:
    app.kubernetes.io/name: sliceway
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - queues
  - usagerecords
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - sliceway-controller
  verbs:
  - get
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - sliceway-controller
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-edit-queues
  labels:
    app.kubernetes.io/name: sliceway
rules:
- apiGroups:
  - sliceway.dev
  resources:
  - queues
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
