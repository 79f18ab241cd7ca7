"""The daemon that runs on each node. docs/development/architecture.md has the map."""
