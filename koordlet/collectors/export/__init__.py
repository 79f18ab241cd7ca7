"""Serve samples and the daemon's own metrics in Prometheus' text format."""
