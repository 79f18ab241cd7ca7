"""Features that protect, limit, place and reclaim memory."""
