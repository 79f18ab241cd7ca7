"""Features that put allocated devices into containers."""
