# Lets only jobs' pods reach the coordinator and each other. It needs a network plugin that enforces policies.
#
# `sliceway install` does not apply this, because a pod with `hostNetwork: true` has no labels as far as a
# NetworkPolicy can tell. If your jobs use the host's network, add your nodes' range as the comment shows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sliceway-controller
  namespace: sliceway-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sliceway, app.kubernetes.io/component: controller}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: coordinator}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: sliceway.dev/job-uid, operator: Exists}]
        # - ipBlock: {cidr: 192.0.2.0/24}
    - ports: [{port: metrics}]
---
# One for each namespace that runs jobs. Agents and frameworks choose their ports, so all are open between
# jobs' pods. Add a rule for anything else that must reach a worker, such as a profiler.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sliceway-workers
  namespace: default
spec:
  podSelector:
    matchExpressions: [{key: sliceway.dev/job-uid, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: sliceway.dev/job-uid, operator: Exists}]
