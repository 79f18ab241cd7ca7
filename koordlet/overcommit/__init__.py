"""The Batch, Mid and device resources that one node offers, as koord-manager computes them. Pure.

`accounts` gathers the figures, `reclaimed` turns them into Batch and Mid, and `offer` puts the
whole together.
"""
