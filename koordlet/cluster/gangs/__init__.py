"""Gangs, as decisions with no I/O.

A *gang* is pods that are of no use until its *minimum* run, and a *group* is gangs that start
together. A group whose pods exist waits for its *turn*. In it, each pod's place is *held* and not
bound, until every gang has its minimum; or else all are let go. Groups take turns, so no two can
each hold a part of what both need.
"""
