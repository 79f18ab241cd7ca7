"""Koordinator's labels, annotations and objects as typed values. No I/O."""
