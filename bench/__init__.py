"""Measurements. docs/performance.md has the figures and the method."""
