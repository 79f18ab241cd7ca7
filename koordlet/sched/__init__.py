"""The allocator: which CPUs, NUMA nodes and devices a pod gets. Pure.

It keeps no state. `allocator.admit` takes a pod and a node, whose ledger says what others hold,
and returns an allocation or raises a refusal. The caller commits by adding that to the ledger,
so an allocation is all or nothing, and releasing is deleting.

    request    the pod's requests, checked against the rules
    free       the resources that no pod in the ledger holds
    numa       which NUMA nodes, found by `search` without trying every set
    cpus       which CPUs, on those nodes
    devices    which devices, on those nodes; `gpus` ranks the groups of cards
    results    a scheduler's choice, checked instead of made
"""
