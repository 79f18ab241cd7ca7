"""The values that every other part shares. No I/O."""
