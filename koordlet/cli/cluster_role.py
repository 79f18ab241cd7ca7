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
from koordlet.cli import logs, scheduling
from koordlet.cli.settings import Settings
from koordlet.cluster.link import CONNECTIONS
from koordlet.cluster.role import Role, RoleOptions
from koordlet.cluster.serving import Address
from koordlet.cluster.term import Policies
from koordlet.cluster.yarn.broker import YarnOptions
from koordlet.host.meters.sweep import raise_descriptor_limit
from koordlet.kube.client import Api

log = logging.getLogger(__name__)

_OBJECTS_A_COLLECTION = 50_000  # verdicts are many and make no cycles
_SWITCH_INTERVAL_S = 0.001  # how long a watch or a bind may keep the scheduler waiting


def run(settings: Settings, warnings: Iterable[str]) -> None:
    config = scheduling.read_config(settings)
    moving = scheduling.read_descheduling(settings)
    clusters = settings.yarn_resource_managers
    policies = Policies(
        config, moving, YarnOptions(clusters, settings.yarn_user) if clusters else None
    )
    if settings.dry_run:
        raise InputError(
            "--cluster-role has no dry run; `koordlet plan` shows where it would place pods,"
            " and what evicts has a dryRun in its configuration"
        )
    if not settings.has_cluster:
        raise InputError("--cluster-role needs a cluster: run it in a pod, or with --kubeconfig")
    with logs.to_stderr(settings.log_format, settings.log_level):
        api = Api(settings.kubeconfig, CONNECTIONS)
        for warning in (*warnings, *config.warnings, *(moving.warnings if moving else ())):
            log.warning("%s", warning)
        raise_descriptor_limit()  # each of a gang's binds has a connection
        gc.freeze()
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        uvloop.run(_serve(api, _options(settings), policies))


def _options(settings: Settings) -> RoleOptions:
    return RoleOptions(
        settings.cluster_role_name,
        settings.namespace,
        settings.configmap_name,
        os.environ.get("POD_NAME", ""),
        settings.lease_duration,
        Address("addr", *settings.addr),
        Address("extender-addr", *settings.extender_addr),
        Address("webhook-addr", *settings.webhook_addr) if settings.webhook_addr else None,
    )


async def _serve(api: Api, options: RoleOptions, policies: Policies) -> None:
    replica = asyncio.create_task(Role(api, options, policies).run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, replica.cancel)
    with suppress(asyncio.CancelledError):
        await replica
