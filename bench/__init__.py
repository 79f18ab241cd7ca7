"""Measurements. docs/reference/performance.md has the figures and the method."""
