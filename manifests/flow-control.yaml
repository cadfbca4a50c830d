# A launch creates thousands of pods at once. In a priority level of its own, the controller neither
# crowds out other service accounts nor waits behind them.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: sliceway
  labels: {app.kubernetes.io/name: sliceway}
spec:
  type: Limited
  limited:
    # Beside the built-in levels' 245 shares, about 84 of a default API server's 600 seats.
    nominalConcurrencyShares: 40
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sliceway
  labels: {app.kubernetes.io/name: sliceway}
spec:
  priorityLevelConfiguration: {name: sliceway}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: sliceway-controller, namespace: sliceway-system}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
---
# Renewals of the lease must not queue behind those pods, or a launch would cost the leader its place.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sliceway-leader-election
  labels: {app.kubernetes.io/name: sliceway}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: sliceway-controller, namespace: sliceway-system}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [sliceway-system]}
