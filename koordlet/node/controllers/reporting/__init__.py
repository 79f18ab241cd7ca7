"""Report this node, its devices and its pods to the API server."""
