"""The scheduler cache: every node, with the pods and reservations that are on it.

The informers' objects are parsed into `pods`, `reservations`, `node_properties` and `node_metric`.
A `node_info` joins those of one node, and `scheduler_cache` keeps them all.
"""
