"""How busy a card is, and with whose processes. Part of the NVML helper."""

from contextlib import suppress
from typing import Any

import pynvml

from koordlet.host.devices.nvml_report import CardUse, ProcessUse


def read_use(index: int, since_s: float) -> CardUse:
    """Read a card's utilisation.

    A failed query loses only its own figure, and health is checked elsewhere.
    """
    use = CardUse()
    memory: dict[int, int | None] = {}  # by pid
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError:
        return use
    with suppress(pynvml.NVMLError):
        use.busy_percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    with suppress(pynvml.NVMLError):
        use.memory = pynvml.nvmlDeviceGetMemoryInfo(handle).used
    for running in (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
    ):
        with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):  # an older driver
            memory |= {process.pid: process.usedGpuMemory for process in running(handle)}
    busy = _busy_percents(handle, since_s) if memory else None
    for pid, size in memory.items():
        use.processes.append(ProcessUse(pid, size, None if busy is None else busy.get(pid, 0)))
    return use


def _busy_percents(handle: Any, since_s: float) -> dict[int, float] | None:
    """Return utilisation by pid. The driver keeps samples only of processes that did something."""
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int(since_s * 1e6))
    except pynvml.NVMLError as error:
        return {} if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
    percents: dict[int, list[int]] = {}
    for sample in samples:
        percents.setdefault(sample.pid, []).append(sample.smUtil)
    return {pid: sum(values) / len(values) for pid, values in percents.items()}
