"""Commands, settings and the wiring of the daemon."""
