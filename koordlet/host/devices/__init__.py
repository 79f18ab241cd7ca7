"""Finding GPUs, RDMA NICs and other accelerators. `scanner` puts the rest together."""
