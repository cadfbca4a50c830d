# Every request that the controller makes, and no other. docs/security.md says what these rights amount to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sliceway-controller
  labels: {app.kubernetes.io/name: sliceway}
rules:
  # It never changes a job's spec. It deletes a job whose ttlSecondsAfterFinished has run out.
  - apiGroups: [sliceway.dev]
    resources: [multislicejobs]
    verbs: [get, list, watch, delete]
  - apiGroups: [sliceway.dev]
    resources: [multislicejobs/status]
    verbs: [update]
  - apiGroups: [sliceway.dev]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [sliceway.dev]
    resources: [queues/status]
    verbs: [patch]
  - apiGroups: [sliceway.dev]
    resources: [usagerecords]
    verbs: [get, list, create, update, deletecollection]
  # It watches all pods, to count others' use of a node. A patch ends a pod or relabels its slice.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # It binds and evicts serving pods, and says in their conditions why they wait.
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Before it evicts several serving pods, it checks that their budgets let all of them go.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # A patch sets or clears the quarantine annotation.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  # One headless Service for each slice of a job with `agent: Disabled`.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, deletecollection]
  # A pod whose claim is unbound must go through kube-scheduler. For a serving pod, a patch names
  # the node that the claim's volume is to be made for.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, patch]
  # A bound volume restricts the nodes that its pods can run on.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, storageclasses]
    verbs: [get]
  # A gang that its namespace cannot hold waits, and evicts nobody.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  # A kubelet reports some problems, such as a missing Secret volume, only in an Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sliceway-controller
  labels: {app.kubernetes.io/name: sliceway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sliceway-controller}
subjects:
  - {kind: ServiceAccount, name: sliceway-controller, namespace: sliceway-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [sliceway-controller]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sliceway-coordinator]
    verbs: [get]
  # With `capacity`: the requests for nodes, and the Events in which autoscalers answer placeholder pods.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [watch]
  # Kubernetes cannot limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sliceway-controller
  namespace: sliceway-system
  labels: {app.kubernetes.io/name: sliceway}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sliceway-controller}
subjects:
  - {kind: ServiceAccount, name: sliceway-controller, namespace: sliceway-system}
