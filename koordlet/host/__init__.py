"""The only code that touches the kernel and the host's files."""
