"""Reservations: resources that are set aside on a node for pods that do not exist yet.

A reserve pod takes a Reservation through kube-scheduler. The extender places the reservation in
the cache instead of binding that pod, and `controller` writes the result.
"""
