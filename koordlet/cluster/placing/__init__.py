"""Where a pod may go, and how good each place is. Pure.

A `Site` is a node as its objects describe it. An `Occupancy` adds the pods and reservations that
are on it. `fitting.try_on` gives a pod's `Fit` there, or a `Refusal`. The `Books` keep all of them
for a cluster, and remember verdicts until a node changes.
"""
