"""The cluster role at Kubernetes' limit of 5,000 nodes and 150,000 pods."""
