"""Stand-in nodes: what kubelets and kube-scheduler would do, done with local processes."""
