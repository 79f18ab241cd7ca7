"""ResourceClaims and the pods that use them, as objects."""

from pathlib import Path

import yaml

from koordlet.api.dra import Driver

DRA = "/apis/resource.k8s.io/v1"
SLICES = f"{DRA}/resourceslices"
CLAIMS = f"{DRA}/namespaces/default/resourceclaims"
EXAMPLES = Path(__file__).parents[3] / "examples/dra"
GPU, RDMA, CPU = (driver.value for driver in Driver)


def example(name):
    """Its claim, and its pod."""
    return list(yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text()))


def request(driver, count=1, where="", name="", **more):
    """`where` is a CEL expression, in which `own.` stands for the driver's own attributes."""
    exactly = {"deviceClassName": driver, "count": count, **more}
    if where:
        expression = where.replace("own.", f'device.attributes["{driver}"].')
        exactly["selectors"] = [{"cel": {"expression": expression}}]
    return {"name": name or driver.partition(".")[0], "exactly": exactly}


def share(memory, cores=50, **more):
    return request(GPU, capacity={"requests": {"memory": memory, "cores": str(cores)}}, **more)


def claim(name, *requests, same="", **devices):
    """`same` is an attribute that all of its devices must have in common."""
    constraints = [{"matchAttribute": same}] if same else []
    spec = {"devices": {"requests": list(requests), "constraints": constraints, **devices}}
    about = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return about | {"metadata": {"name": name}, "spec": spec}


def claimant(name, cpu=0, claims=(), labels=None, **spec):
    """A pod whose one container uses these claims, or else the claim of its own name."""
    names = claims or [name]
    resources = {"claims": [{"name": one} for one in names]}
    if cpu:
        resources["requests"] = {"cpu": str(cpu)}
    own = {
        "containers": [{"name": "main", "image": "none", "resources": resources}],
        "resourceClaims": [{"name": one, "resourceClaimName": one} for one in names],
    }
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": own | spec}


def results(claim_object):
    allocation = claim_object.get("status", {}).get("allocation", {})
    return [result["device"] for result in allocation.get("devices", {}).get("results", ())]
