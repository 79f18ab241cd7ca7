"""A real control plane, and the programs that run beside one."""
