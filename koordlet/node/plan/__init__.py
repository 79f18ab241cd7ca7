"""Compose the features' desired settings into plans. No I/O."""
