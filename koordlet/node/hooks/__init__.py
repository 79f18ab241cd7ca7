"""The interface between the runtime adapters and the rest of the node."""
