"""Predict how kube-scheduler allocates ResourceClaims, for `plan` and `why`. Pure.

selectors   whether a device matches a CEL expression
search      devices for some claims on one node
catalog     a cluster's slices, classes and claims, and what has been allocated so far
"""
