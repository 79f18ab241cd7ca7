"""The opt-in cluster role: a scheduler extender, admission webhooks and their controllers.

Start at `replica`, which every replica runs: the webhooks and the leader election. While it holds
the Lease it runs `leader`, whose informers fill the cluster's `state`. The extender and the
controllers all read that state, on one event loop.

Each folder has one subject. Its controllers talk to the API server, and so do `scheduler.extender`,
`webhook.handlers` and `yarn.client` to their peers. Its other modules decide, and do no I/O.
"""
