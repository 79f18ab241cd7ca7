"""Koordinator's vocabulary as typed values. No I/O."""
