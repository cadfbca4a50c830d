"""What `sliceway install` and `kubectl apply -k manifests/` put on a cluster."""
