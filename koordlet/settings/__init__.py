"""The flags, environment variables and configuration file."""
