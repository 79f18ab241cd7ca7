"""Koordinator's runtime hook protocol, as a server and as a client."""
