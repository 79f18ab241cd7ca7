"""`koordlet reset --cluster-role` and `--every-node`: what koordlet has left in the API server."""

from collections.abc import Iterator
from typing import Any

from koordlet.api.errors import InputError, RefusedError
from koordlet.cli import printing
from koordlet.cli.settings import Settings
from koordlet.cluster import removal
from koordlet.kube.client import (
    LEASE,
    MANAGER_LEASE,
    NODE,
    SCHEDULER_LEASE,
    Api,
    ApiError,
    Resource,
)
from koordlet.kube.withdraw import withdraw

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_ROLE = Resource("ClusterRole", "clusterroles", _RBAC)
_BINDING = Resource("ClusterRoleBinding", "clusterrolebindings", _RBAC)
_ACCOUNT = Resource("ServiceAccount", "serviceaccounts")
_CRON_JOB = Resource("CronJob", "cronjobs", "batch")


def undo(settings: Settings, *, every_node: bool, cron_job: str) -> dict[str, Any]:
    """`cron_job` names the chart's objects that this runs under."""
    if settings.dry_run:
        raise InputError("reset has no dry run")
    if not settings.has_cluster:
        raise InputError("this needs a cluster: run it in a pod, or with --kubeconfig")
    api = Api(settings.kubeconfig)
    withdrawn = list[str]()
    try:
        if settings.cluster_role and _is_role_off(api, settings.namespace, by_chart=bool(cron_job)):
            withdrawn += removal.remove_role(api, settings.namespace, settings.cluster_role_name)
        if every_node:
            withdrawn += _withdraw_every_node(api, settings.namespace)
        if cron_job:
            _remove_own_objects(api, settings.namespace, cron_job)
    except ApiError as error:
        raise RefusedError(f"{error}; run this again to finish") from None
    return {"withdrawn": withdrawn}


def _is_role_off(api: Api, namespace: str, *, by_chart: bool) -> bool:
    """The chart deletes the Lease with the role. If it is back, so is the role, or Koordinator."""
    lease = api.find(LEASE, SCHEDULER_LEASE, namespace=namespace)
    if lease and not by_chart and (holder := (lease.get("spec") or {}).get("holderIdentity")):
        remedy = "stop it, or if it has died, delete the Lease"
        raise RefusedError(f"{holder} holds the Lease {namespace}/{SCHEDULER_LEASE}; {remedy}")
    return not (lease and by_chart)


def _withdraw_every_node(api: Api, namespace: str) -> Iterator[str]:
    has_successor = bool(api.find(LEASE, MANAGER_LEASE, namespace=namespace))
    for name in [node["metadata"]["name"] for node in removal.listed(api, NODE)]:
        yield from withdraw(api, name, has_successor=has_successor)


def _remove_own_objects(api: Api, namespace: str, name: str) -> None:
    """Its first deletion would take away its rights, so the garbage collector does the rest."""
    uid = api.call("get", _CLUSTER_ROLE, name)["metadata"]["uid"]
    owner = {"apiVersion": _CLUSTER_ROLE.api_version, "kind": _CLUSTER_ROLE.kind}
    patch = {"metadata": {"ownerReferences": [owner | {"name": name, "uid": uid}]}}
    for resource, home in ((_BINDING, ""), (_ACCOUNT, namespace), (_CRON_JOB, namespace)):
        api.call("patch", resource, name, patch, namespace=home)
    api.call("delete", _CLUSTER_ROLE, name)


def show(report: dict[str, Any]) -> None:
    for line in [f"Withdrawn: {one}" for one in report["withdrawn"]] or ["Nothing to undo."]:
        printing.say(line)
