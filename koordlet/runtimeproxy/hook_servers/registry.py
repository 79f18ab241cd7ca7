"""The hookserver directory, where each hook server has a JSON file. Its functions block."""

import json
import logging
import os
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import field

from koordlet.api.errors import InputError, suggest
from koordlet.api.parsing.decode import Shape, decode
from koordlet.api.parsing.text import parse_json
from koordlet.host import stored
from koordlet.host.files import read_input, read_whole, write_atomically

log = logging.getLogger(__name__)

SERVICE = "/runtime.v1alpha1.RuntimeHookService/"
OWN_FILE = "koordlet.json"
_RECORD_FORMAT = 1


class HookPoint(StrEnum):
    PRE_SANDBOX = "PreRunPodSandbox"
    POST_SANDBOX = "PostStopPodSandbox"
    PRE_CREATE = "PreCreateContainer"
    PRE_START = "PreStartContainer"
    POST_START = "PostStartContainer"
    PRE_UPDATE = "PreUpdateContainerResources"
    POST_STOP = "PostStopContainer"

    @property
    def method(self) -> str:
        return f"{SERVICE}{self}Hook"


class FailurePolicy(StrEnum):
    IGNORE = "Ignore"
    FAIL = "Fail"


class RegisteredServer(Shape, frozen=True):
    endpoint: str = field(default="", name="remote-endpoint")
    failure_policy: FailurePolicy = field(default=FailurePolicy.IGNORE, name="failure-policy")
    hooks: tuple[str, ...] = field(default=(), name="runtime-hooks")


def parse(data: bytes, warnings: list[str]) -> RegisteredServer:
    document = parse_json(data.decode(json.detect_encoding(data), "replace"))
    if isinstance(document, dict):  # Go writes what is not set as ""
        document = {key: value for key, value in document.items() if value != ""}
    server = decode(document, RegisteredServer, warnings)
    if not (endpoint := server.endpoint.strip().removeprefix("unix://")).startswith("/"):
        raise InputError("remote-endpoint: expected the path of a Unix socket")
    names = {spelt.lower(): hook for hook in HookPoint for spelt in (hook, f"{hook}Hook")}
    hooks = {name: names.get(name.strip().lower()) for name in server.hooks}
    warnings += (
        f"no hook is called {n}{suggest(n, HookPoint)}" for n, hook in hooks.items() if not hook
    )
    return RegisteredServer(endpoint, server.failure_policy, tuple(filter(None, hooks.values())))


class HookServerRegistry:
    """The hook servers that others have registered. A bad file keeps its last good content."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.servers: dict[str, RegisteredServer] = {}  # by file name, in order
        self.problems: list[str] = []

    def reload(self) -> None:
        servers = {}
        problems = []
        try:
            names = sorted(os.listdir(self._directory))
        except FileNotFoundError:
            names = []
        except OSError as error:
            names = []
            servers = self.servers
            problems.append(f"{self._directory}: {error.strerror}")
        for name in (n for n in names if n.endswith(".json") and n[0] != "." and n != OWN_FILE):
            path = self._directory / name
            warnings = list[str]()
            try:
                servers[name] = parse(read_input(path), warnings)
            except (InputError, OSError) as error:
                warnings.append(getattr(error, "strerror", None) or str(error))
                if name in self.servers:
                    servers[name] = self.servers[name]
            problems += (f"{path}: {warning}" for warning in warnings)
        for problem in set(problems) - set(self.problems):
            log.warning("%s", problem)
        self.servers = servers
        self.problems = problems


class _Record(msgspec.Struct):
    format: int
    path: str
    earlier: str  # empty if there was no such file
    ours: str


def register(directory: Path, endpoint: Path, policy: FailurePolicy, record: Path) -> None:
    """Register our hook server. `record` is written first, so that this can be undone."""
    withdraw(record)
    fields = {
        "remote-endpoint": str(endpoint),
        "failure-policy": policy,
        "runtime-hooks": list(HookPoint),
    }
    path = directory / OWN_FILE
    text = json.dumps(fields, indent=2)
    write_atomically(
        record,
        msgspec.json.encode(_Record(_RECORD_FORMAT, str(path), read_whole(path) or "", text)),
    )
    directory.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode())


def withdraw(record: Path) -> str | None:
    """Put back what `register` replaced, unless someone has since. Return the file, if it did."""
    done = stored.load(record, _RECORD_FORMAT, msgspec.json.Decoder(_Record).decode)
    if done is None:
        return None
    if is_ours := read_whole(done.path) == done.ours:
        if done.earlier:
            write_atomically(Path(done.path), done.earlier.encode())
        else:
            os.unlink(done.path)
    record.unlink()
    return done.path if is_ours else None
