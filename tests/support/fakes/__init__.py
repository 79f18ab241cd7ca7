"""Stand-ins for what the lab has no real one of."""
