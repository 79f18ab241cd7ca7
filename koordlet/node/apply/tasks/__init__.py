"""Attributes of tasks: core-scheduling cookies, resctrl groups and OOM scores.

A task's children inherit them. A process that joins from outside, as with `kubectl exec`, does not,
so the lists of processes are watched.
"""
