"""Real runtimes and a real kernel to test against. See docs/development/contributing.md."""
