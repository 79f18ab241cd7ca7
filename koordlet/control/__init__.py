"""What every loop shares: the clock, back-off, work queues, supervision, health and HTTP."""
