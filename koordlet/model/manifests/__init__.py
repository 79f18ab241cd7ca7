"""Convert between Kubernetes manifests and the model's values."""
