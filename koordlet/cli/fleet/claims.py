"""Read a cluster's ResourceClaims, ResourceSlices and DeviceClasses for `why`."""

from contextlib import suppress

from koordlet.api.errors import InputError
from koordlet.api.resource_claims import read_claim, read_device_class, read_slice
from koordlet.cli.fleet.api import ClusterReader
from koordlet.cluster.quota.claims import driver_of_class, summarize_slice
from koordlet.cluster.state import ClusterState
from koordlet.kube.client import Json
from koordlet.kube.resources import DEVICE_CLASS, RESOURCE_CLAIM, RESOURCE_SLICE
from koordlet.sched.claims.catalog import ClaimCatalog


def read_catalog(reader: ClusterReader, state: ClusterState) -> ClaimCatalog:
    """Also give the state what quotas count of them. A malformed object is skipped."""
    classes = {}
    for obj in reader.list(DEVICE_CLASS, Json):
        with suppress(InputError):
            name = obj["metadata"]["name"]
            classes[name] = read_device_class(obj)
            state.set_device_class(name, driver_of_class(classes[name]))
    catalog = ClaimCatalog(classes)
    slices = []
    for obj in reader.list(RESOURCE_SLICE, Json):
        with suppress(InputError):
            slices.append(read_slice(obj))
            state.set_slice(obj["metadata"]["name"], summarize_slice(slices[-1]))
    catalog.set_slices(slices)
    for obj in reader.list(RESOURCE_CLAIM, Json):
        with suppress(InputError):
            catalog.put(claim := read_claim(obj))
            state.set_claim(claim.metadata.uid, claim)
    return catalog
