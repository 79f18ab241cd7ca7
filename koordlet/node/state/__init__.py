"""The node's pods, allocations and inputs. Only the events in events.py change them."""
