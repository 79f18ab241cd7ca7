"""Parse YAML and JSON as people write them, within limits on size."""
