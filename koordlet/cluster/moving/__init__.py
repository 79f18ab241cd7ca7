"""Descheduling, as decisions with no I/O.

`balance` chooses pods to move off hot nodes, and each becomes a PodMigrationJob, as anyone's wish
to move a pod does. `arbitration` lets a job start, and `steps` sees it through. All that a new
leader needs to know is on the jobs.
"""
