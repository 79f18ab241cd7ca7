"""Format the commands' reports for a terminal."""
