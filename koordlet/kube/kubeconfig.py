"""Read the current context of a kubeconfig: where the API server is, and who we are to it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from koordlet.api.errors import InputError


class Cluster(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool | None = None
    tls_server_name: str | None = None
    proxy_url: str | None = None


class User(msgspec.Struct, rename="kebab"):
    token: str | None = None
    token_file: str | None = msgspec.field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    exec: Any = None
    auth_provider: Any = None
    username: Any = None


class _Context(msgspec.Struct):
    cluster: Any
    user: Any = None


class _Entry(msgspec.Struct):
    """An item of any of the three lists. Only those in use are checked, as kubectl does."""

    name: Any = None
    cluster: Any = None
    user: Any = None
    context: Any = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: Any
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


_Part = TypeVar("_Part", Cluster, User, _Context)


def read(path: Path) -> tuple[Cluster, User]:
    """Return the current cluster and user. Paths in them are relative to the file's directory."""
    file = msgspec.convert(yaml.load(path.read_bytes(), yaml.CSafeLoader), _File)
    context = _named(file.contexts, file.current_context, "context", _Context)
    cluster = _named(file.clusters, context.cluster, "cluster", Cluster)
    has_user = any(entry.name == context.user for entry in file.users or ())
    return cluster, _named(file.users, context.user, "user", User) if has_user else User()


def _named(entries: Iterable[_Entry] | None, name: object, kind: str, shape: type[_Part]) -> _Part:
    for entry in entries or ():
        if entry.name == name:
            try:
                return msgspec.convert(getattr(entry, kind) or {}, shape)
            except msgspec.ValidationError as error:
                raise InputError(f"the {kind} {name!r}: {error}") from None
    raise InputError(f"it has no {kind} named {name!r}")
