"""Commands that span several clusters. There is no hub: the command asks each kubeconfig context itself."""
