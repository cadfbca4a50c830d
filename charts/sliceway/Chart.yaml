# Written by scripts/generate from manifests/. Edit those, not this.
apiVersion: v2
name: sliceway
description: Gang scheduling, ahead-of-time compilation and fast recovery for multislice training on Kubernetes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.30.0-0'
