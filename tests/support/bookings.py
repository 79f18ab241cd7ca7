"""A node that pods come to and leave, for tests of the allocator."""

from itertools import count

import pytest

from koordlet.api.errors import RefusedError
from koordlet.api.parsing.manifest import to_manifest
from koordlet.model.manifests.workloads import describe
from koordlet.node.plan import planner
from koordlet.node.state.derived import with_allocation
from koordlet.sched import allocator
from tests.support.model import a_node
from tests.support.pods import spelt


def pod_with(limits, annotations=None, labels=None, name="pod", **spec):
    """`limits` are those of one container, main; or a list of whole containers."""
    if isinstance(limits, dict):
        limits = [container_with("main", limits)]
    metadata = {"name": name, "uid": name, "labels": labels or {}, "annotations": annotations or {}}
    body = {"metadata": metadata, "spec": {"containers": limits, **spec}}
    return describe(to_manifest("Pod", body), "spec").pod


def container_with(name, limits, **fields):
    return {"name": name, "resources": {"limits": spelt(limits)}, **fields}


class Bookings:
    def __init__(self, **node):
        self.node = a_node(**node)
        self.pods = {}
        self._numbers = count()

    def admit(self, *arguments, name=None, **spec):
        pod = pod_with(*arguments, name=name or f"p{next(self._numbers)}", **spec)
        allocation = allocator.admit(pod, self.node)
        self.node = with_allocation(self.node, pod.uid, allocation)
        self.pods[pod.uid] = pod
        self.last = pod
        return allocation

    def release(self, name):
        self.node = with_allocation(self.node, name, None)

    def refusal(self, *arguments, **more):
        with pytest.raises(RefusedError) as refused:
            self.admit(*arguments, **more)
        return str(refused.value)

    def cpus(self, *arguments, **more):
        return str(self.admit(*arguments, **more).cpus)

    def nodes(self, *arguments, **more):
        return sorted(self.admit(*arguments, **more).numa)

    def minors(self, *arguments, **more):
        """Of its GPUs, then of its NICs, as "0 1 | 4"."""
        grants = self.admit(*arguments, **more).devices
        kinds = (
            " ".join(str(g.minor) for g in grants if g.type == kind) for kind in ("gpu", "rdma")
        )
        return " | ".join(filter(None, kinds))

    def plan(self):
        """For the pod that was admitted last."""
        return planner.plan_pod(self.last, self.node)
