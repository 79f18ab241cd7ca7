"""Keeps the node's state, composes one plan, and brings the kernel into line with it."""
