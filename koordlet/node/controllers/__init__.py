"""The loops that act on the node's state and on its measurements."""
