"""`koordlet reset --cluster-role` and `--every-node`: what koordlet has left in the API server."""

import asyncio
from typing import Any

from koordlet.api.errors import InputError, RefusedError
from koordlet.cli.output import printing
from koordlet.cluster import removal
from koordlet.kube.client import ApiError, KubeClient
from koordlet.kube.resources import LEASE, MANAGER_LEASE, NODE, SCHEDULER_LEASE, Resource
from koordlet.node.controllers.reporting.withdraw import withdraw
from koordlet.settings.settings import Settings

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_ROLE = Resource("ClusterRole", "clusterroles", _RBAC)
_BINDING = Resource("ClusterRoleBinding", "clusterrolebindings", _RBAC)
_ACCOUNT = Resource("ServiceAccount", "serviceaccounts")
_CRON_JOB = Resource("CronJob", "cronjobs", "batch")


def undo(settings: Settings, *, every_node: bool, cron_job: str) -> dict[str, Any]:
    """Remove the objects, and list them.

    `cron_job` names the chart's job that runs this, if any.
    """
    if settings.dry_run:
        raise InputError("reset has no dry run")
    if not settings.has_cluster:
        raise InputError("this needs a cluster: run it in a pod, or with --kubeconfig")
    client = KubeClient(settings.kubeconfig)
    try:
        withdrawn = asyncio.run(_undo(client, settings, every_node=every_node, cron_job=cron_job))
    except ApiError as error:
        raise RefusedError(f"{error}; run this again to finish") from None
    return {"withdrawn": withdrawn}


async def _undo(
    client: KubeClient, settings: Settings, *, every_node: bool, cron_job: str
) -> list[str]:
    namespace = settings.namespace
    withdrawn: list[str] = []
    if settings.cluster_role and await _is_role_off(client, namespace, by_chart=bool(cron_job)):
        removed = removal.remove_role(client, namespace, settings.cluster_role_name)
        withdrawn += [description async for description in removed]
    if every_node:
        has_successor = bool(await client.find(LEASE, MANAGER_LEASE, namespace=namespace))
        for name in [node["metadata"]["name"] async for node in removal.list_all(client, NODE)]:
            withdrawn += await withdraw(client, name, has_successor=has_successor)
    if cron_job:
        await _remove_own_objects(client, namespace, cron_job)
    return withdrawn


async def _is_role_off(client: KubeClient, namespace: str, *, by_chart: bool) -> bool:
    """Return whether the role's objects may be removed.

    The chart deletes the Lease with the role. If it is back, so is the role, or Koordinator.
    """
    lease = await client.find(LEASE, SCHEDULER_LEASE, namespace=namespace)
    if lease and not by_chart and (holder := (lease.get("spec") or {}).get("holderIdentity")):
        remedy = "stop it, or if it has died, delete the Lease"
        raise RefusedError(f"{holder} holds the Lease {namespace}/{SCHEDULER_LEASE}; {remedy}")
    return not (lease and by_chart)


async def _remove_own_objects(client: KubeClient, namespace: str, name: str) -> None:
    """Make the ClusterRole the owner of this job's other objects, and then delete it.

    The first deletion takes away the job's rights, so the garbage collector does the rest.
    """
    uid = (await client.call("get", _CLUSTER_ROLE, name))["metadata"]["uid"]
    owner = {"apiVersion": _CLUSTER_ROLE.api_version, "kind": _CLUSTER_ROLE.kind}
    patch = {"metadata": {"ownerReferences": [owner | {"name": name, "uid": uid}]}}
    for resource, scope in ((_BINDING, ""), (_ACCOUNT, namespace), (_CRON_JOB, namespace)):
        await client.call("patch", resource, name, patch, namespace=scope)
    await client.call("delete", _CLUSTER_ROLE, name)


def show(report: dict[str, Any]) -> None:
    for line in [f"Withdrawn: {description}" for description in report["withdrawn"]] or [
        "Nothing to undo."
    ]:
        printing.say(line)
