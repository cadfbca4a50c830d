# The first two join Kubernetes' own roles, so whoever may edit or view a namespace may edit or view its jobs.
# None grants a status: a job's holds its placement, and writing that would be taking chips.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-edit
  labels:
    app.kubernetes.io/name: sliceway
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [sliceway.dev]
    resources: [multislicejobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-view
  labels:
    app.kubernetes.io/name: sliceway
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [sliceway.dev]
    resources: [multislicejobs]
    verbs: [get, list, watch]
---
# For `sliceway fleet`, `explain`, `usage` and `dashboard`. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-view-fleet
  labels: {app.kubernetes.io/name: sliceway}
rules:
  - apiGroups: [sliceway.dev]
    resources: [queues, usagerecords]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  # The cluster's own accelerators and network levels.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [sliceway-controller]
    verbs: [get]
  # Whether a controller is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [sliceway-controller]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-edit-queues
  labels: {app.kubernetes.io/name: sliceway}
rules:
  - apiGroups: [sliceway.dev]
    resources: [queues]
    verbs: [get, list, watch, create, update, patch, delete]
