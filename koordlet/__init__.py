"""A node daemon that lets latency-sensitive services and batch jobs share Linux safely."""
