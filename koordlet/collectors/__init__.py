"""Collectors of usage samples, their history and predictions, and their Prometheus output."""
