"""The writer for the network. It has a thread and a journal of its own, since netlink can stall.

All that it makes is known by its name or its handle, so a restart adopts it.
"""
