"""The scheduler extender: on which nodes a pod may run, and how good each one is.

`extender` answers kube-scheduler. It asks the `evaluator`, which runs `filters`, `load` and
`scores` on each node and caches the verdicts. `controller` has refused pods tried again.
"""
