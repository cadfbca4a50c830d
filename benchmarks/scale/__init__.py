"""Sliceway at full scale on a real API server, beside a bare client and the Kubernetes stack."""
