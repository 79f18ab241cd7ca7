"""Follow this node's objects in the API server, and turn their changes into events."""
