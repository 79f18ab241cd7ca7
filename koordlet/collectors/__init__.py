"""What the daemon measures, what it remembers and predicts of that, and its Prometheus output."""
