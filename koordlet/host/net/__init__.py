"""Traffic control and packet classification. Each refusal by the kernel is an OSError."""
