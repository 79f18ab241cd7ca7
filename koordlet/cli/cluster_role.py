"""`koordlet run --cluster-role`: from the settings to a running replica."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import uvloop

from koordlet.api.errors import InputError
from koordlet.cli import scheduling
from koordlet.cluster.leader import LeaderConfig
from koordlet.cluster.replica import RoleOptions, RoleReplica
from koordlet.cluster.yarn.controller import YarnOptions
from koordlet.control.clock import Clock
from koordlet.control.http import Address
from koordlet.host.meters.sweep import raise_descriptor_limit
from koordlet.kube.client import KubeClient
from koordlet.settings import logs
from koordlet.settings.settings import Settings

log = logging.getLogger(__name__)

_OBJECTS_A_COLLECTION = 50_000  # for the garbage collector; verdicts make no cycles
_SWITCH_INTERVAL_S = 0.001  # how long a watch or a bind may keep the scheduler waiting


def run(settings: Settings, warnings: Iterable[str]) -> None:
    config = scheduling.read_config(settings)
    descheduler = scheduling.read_descheduling(settings)
    clusters = settings.yarn_resource_managers
    leader_config = LeaderConfig(
        config,
        descheduler,
        YarnOptions(clusters, settings.yarn_user) if clusters else None,
        settings.configmap_name if settings.webhook_addr else "",
    )
    if settings.dry_run:
        raise InputError(
            "--cluster-role has no dry run; `koordlet plan` shows where it would place pods,"
            " and what evicts has a dryRun in its configuration"
        )
    if not settings.has_cluster:
        raise InputError("--cluster-role needs a cluster: run it in a pod, or with --kubeconfig")
    with logs.to_stderr(settings.log_format, settings.log_level):
        client = KubeClient(settings.kubeconfig)
        for warning in (
            *warnings,
            *config.warnings,
            *(descheduler.warnings if descheduler else ()),
        ):
            log.warning("%s", warning)
        raise_descriptor_limit()  # each of a gang's binds has a connection
        gc.freeze()
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        uvloop.run(_serve(client, _options(settings), leader_config))


def _options(settings: Settings) -> RoleOptions:
    return RoleOptions(
        settings.cluster_role_name,
        settings.namespace,
        os.environ.get("POD_NAME", ""),
        settings.lease_duration,
        Address("addr", *settings.addr),
        Address("extender-addr", *settings.extender_addr),
        Address("webhook-addr", *settings.webhook_addr) if settings.webhook_addr else None,
    )


async def _serve(client: KubeClient, options: RoleOptions, config: LeaderConfig) -> None:
    replica = asyncio.create_task(RoleReplica(client, Clock(), options, config).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, replica.cancel)
    with suppress(asyncio.CancelledError):
        await replica
