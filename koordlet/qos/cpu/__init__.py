"""Features that set cpusets, weights, quotas and core-scheduling cookies."""
