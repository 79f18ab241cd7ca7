"""What is set on tasks rather than in a cgroup's files: cookies, resctrl groups and OOM scores.

A task's children inherit its mark. A process that joins from outside, as with `kubectl exec`,
does not, so the lists of processes are watched.
"""
