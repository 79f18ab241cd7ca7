"""Share each node's Batch resources between pods and an unmodified Hadoop YARN."""
