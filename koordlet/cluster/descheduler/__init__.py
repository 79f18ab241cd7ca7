"""The descheduler: move pods off busy nodes, and out of the way of pods that want many GPUs.

`low_node_load` and `defragmentation` choose the pods, and each becomes a PodMigrationJob, as users'
requests do. `arbitration` lets a job start, and `steps` says what it does next. All that a new
leader needs to know is on the jobs.
"""
