"""The DRA drivers for GPUs, RDMA NICs and cores. The daemon imports this only if DRA is in use.

The node publishes its devices in ResourceSlices. kube-scheduler allocates some of them to a
ResourceClaim. The kubelet then has the driver prepare that claim, before it starts the pod.

    offers        which devices a claim may have, and why not the others
    slices        those devices as ResourceSlices; `publisher` writes them
    preparation   a claim's results, checked and turned into an entry of the ledger
    cdi           what a container gets of that entry; `spec_files` writes it for the runtime
    preparer      does those two for a claim; `repair` mends what the kubelet will not ask again
    plugin        the kubelet's gRPC calls
    driver        the wiring, and what `doctor` says

`offers`, `slices`, `preparation` and `cdi` are pure.
"""
