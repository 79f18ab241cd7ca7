"""Save the parts of the node's state that must outlive the process."""

import asyncio
from pathlib import Path

from koordlet.control.worker import Worker
from koordlet.host import stored
from koordlet.model.allocation import Ledger
from koordlet.node.state import events, ledger, preexisting, state_dir
from koordlet.node.state.store import Changes, NodeStore


class StatePersistence:
    """It saves from a thread. No hook waits, because a container's annotations cover the gap."""

    def __init__(self, store: NodeStore, directory: Path | None) -> None:
        """With no directory, as in a dry run, nothing is saved."""
        self._store = store
        self._directory = directory
        self._saver = stored.Saver(directory / state_dir.LEDGER) if directory else None
        self._worker = Worker()
        self._ledger = store.node.ledger
        self._saved_ledger: Ledger | None = None
        self._preexisting = store.node.preexisting
        store.subscribe(self._on_event)

    @property
    def problem(self) -> str:
        return self._saver.problem if self._saver else ""

    def flush(self) -> None:
        """Save the ledger if it is behind, as it is after the disk was full."""
        if self._store.knows_pods and not self._store.node.is_passive:
            self._worker.submit(self._save_ledger)

    async def wait_until_saved(self) -> None:
        """Return once the ledger as it is now is on disk, or has failed to get there."""
        await self._worker.run(self._save_ledger)

    def close(self, timeout_s: float) -> None:
        self.flush()
        self._worker.drain(timeout_s)

    def _on_event(self, event: events.NodeEvent, changes: Changes) -> None:
        node = self._store.node
        if node.ledger is not self._ledger:
            loop = asyncio.get_running_loop()
            # After the hook's reply, because the thread would take the GIL from it.
            loop.call_soon(self._worker.submit, self._save_ledger)
            self._ledger = node.ledger
        if self._directory and self._preexisting is None and node.preexisting is not None:
            self._preexisting = node.preexisting
            path = self._directory / state_dir.PREEXISTING
            self._worker.submit(preexisting.save, path, node.preexisting)

    def _save_ledger(self) -> None:
        latest = self._ledger
        if self._saver is None or latest is self._saved_ledger:
            return
        if self._saver.save(ledger.encode(latest) + b"\n"):
            self._saved_ledger = latest
