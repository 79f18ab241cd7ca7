"""Values of Dynamic Resource Allocation that every daemon needs, whether DRA is on or off."""
