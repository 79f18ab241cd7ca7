"""Wire the daemon's parts together from the settings."""
