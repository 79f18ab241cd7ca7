"""Read a list from the API server a page at a time, and leave its objects as text."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from koordlet.control.worker import Worker

_PAGE = 500

Query = Mapping[str, object]


class Page(msgspec.Struct):
    metadata: dict[str, Any]
    items: list[msgspec.Raw] | None = None  # decoded one at a time, so that hooks can come between


class Identity(msgspec.Struct, rename="camel"):
    name: str
    uid: str = ""
    resource_version: str = ""


class _Head(msgspec.Struct):
    metadata: Identity


def identity_of(item: msgspec.Raw) -> Identity:
    """Decode only enough of an object to tell whether it has changed, which is far quicker."""
    return msgspec.json.decode(item, type=_Head).metadata


def pages(get: Callable[[Query], bytes], query: Query) -> Iterator[Page]:
    """Yield at least one page. The next is fetched while the caller works on this one."""

    def fetch(query: Query) -> Page:
        return msgspec.json.decode(get({**query, "limit": _PAGE}), type=Page)

    worker = Worker()
    page = fetch(query)
    while token := page.metadata.get("continue"):
        following = worker.submit(fetch, {"continue": token})
        yield page
        page = following.result()
    yield page
