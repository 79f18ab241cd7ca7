"""koord-manager's arithmetic for one node: what it can offer beyond the kubelet's figures. Pure.

`accounts` gathers the figures, `reclaimed` turns them into Batch and Mid, and `offer` puts the
whole together.
"""
