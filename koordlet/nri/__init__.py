"""The Node Resource Interface: its wire format, and a thin adapter onto the node's hooks."""
