"""Discovery of GPUs, RDMA NICs and other devices. `scanner` puts the rest together."""
