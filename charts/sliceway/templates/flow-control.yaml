{{- /* Written by scripts/generate from manifests/. Edit those, not this. */}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: sliceway
  labels:
    app.kubernetes.io/name: sliceway
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 40
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing:
        queues: 16
        handSize: 4
        queueLengthLimit: 100
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sliceway
  labels:
    app.kubernetes.io/name: sliceway
spec:
  priorityLevelConfiguration:
    name: sliceway
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByNamespace
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: sliceway-controller
        namespace: sliceway-system
    resourceRules:
    - apiGroups:
      - '*'
      resources:
      - '*'
      verbs:
      - '*'
      namespaces:
      - '*'
      clusterScope: true
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sliceway-leader-election
  labels:
    app.kubernetes.io/name: sliceway
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 250
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: sliceway-controller
        namespace: sliceway-system
    resourceRules:
    - apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - '*'
      namespaces:
      - sliceway-system
