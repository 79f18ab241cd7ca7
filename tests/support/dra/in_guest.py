"""Pods with ResourceClaims, on the guest's kubelet."""

from tests.support import guest
from tests.support.cluster import PODS
from tests.support.dra import claims
from tests.support.waiting import becomes


def start(claim, pod, *others):
    """The pod gets a container that reports what it sees, and one for each of `others`."""
    resources = pod["spec"]["containers"][0]["resources"]
    containers = [guest.container(resources=resources), *map(guest.container, others)]
    pod["spec"] |= {
        "containers": containers,
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 1,
    }
    guest.create(claim, pod)


def delete(name):
    """The kubelet lets a pod go once its claims are unprepared."""
    guest.get(f"{PODS}/{name}", "DELETE")
    becomes(lambda: guest.get(f"{PODS}/{name}").get("code"), 404, 30)
    # No controller runs here to do this.
    patch = '{"metadata": {"finalizers": null}}'
    guest.kubectl("patch", "resourceclaim", name, "--type=merge", "-p", patch)
    guest.get(f"{claims.CLAIMS}/{name}", "DELETE")


def published(driver):
    slices = guest.get(f"{claims.SLICES}?fieldSelector=spec.driver={driver}")["items"]
    return {device["name"]: device for one in slices for device in one["spec"]["devices"]}


def cards_in(container):
    """Return the numbers of the character devices that stand in for its cards."""
    return set(container.shell("stat -c %t:%T /dev/nvidia[0-9] 2>/dev/null").split())


def events_of(name):
    listed = guest.get(f"/api/v1/events?fieldSelector=involvedObject.name={name}")["items"]
    return " ".join(event["message"] for event in listed)
