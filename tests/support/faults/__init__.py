"""Faults that tests cause on purpose."""
