"""The cluster role's configuration, for `run` and for `plan`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from koordlet.api.errors import InputError
from koordlet.cluster.config import SchedulerConfig, parse_config
from koordlet.cluster.descheduler.config import DeschedulerConfig, parse_descheduling
from koordlet.host.files import read_input
from koordlet.settings.settings import Settings

T = TypeVar("T", SchedulerConfig, DeschedulerConfig)


def read_config(settings: Settings) -> SchedulerConfig:
    path = settings.scheduler_config
    config = _read(path, parse_config) if path else SchedulerConfig()
    trusted = settings.options.trusted_namespaces
    return replace(config, min_shared_cpus=settings.min_shared_cpus, trusted_namespaces=trusted)


def read_descheduling(settings: Settings) -> DeschedulerConfig | None:
    path = settings.descheduler_config
    return _read(path, parse_descheduling) if path else None


def _read(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        config = parse(read_input(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return replace(config, warnings=tuple(f"{path}: {warning}" for warning in config.warnings))
