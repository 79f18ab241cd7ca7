"""What we publish on our own Node. Pure.

An annotation lists what is ours, so that exactly that can be withdrawn: by a later daemon, or by
`reset`. All of it goes through the status subresource, which cannot change the Node's spec.
"""

import json
from contextlib import suppress

from koordlet.api import keys
from koordlet.api.errors import InputError
from koordlet.api.quantity import format_amounts, parse_quantity
from koordlet.kube import fields
from koordlet.kube.client import Json
from koordlet.overcommit.offer import Offer

_SECTIONS = ("resources", "labels", "annotations")


def published(node: Json) -> dict[str, list[str]]:
    with suppress(KeyError, ValueError, TypeError):
        listed = json.loads(node["metadata"]["annotations"][keys.PUBLISHED])
        return {section: list(map(str, listed[section])) for section in _SECTIONS}
    return {section: [] for section in _SECTIONS}


def published_amounts(node: Json) -> dict[str, int]:
    """Return our amounts as the Node has them now. A kubelet that registers anew zeroes them."""
    amounts = {}
    capacity = node.get("status", {}).get("capacity", {})
    for name in capacity.keys() & published(node)["resources"]:
        with suppress(InputError):
            amounts[name] = parse_quantity(capacity[name])
    return amounts


def metadata_patch(node: Json, offer: Offer) -> Json:
    """Return the patch of labels and annotations. Those that the operator has set are kept."""
    before = published(node)
    wanted = {}
    listed = {"resources": sorted(offer.resources)}
    for section, offered in (("labels", offer.labels), ("annotations", offer.annotations)):
        theirs = node["metadata"].get(section, {}).keys() - {
            *before[section],
            keys.ORIGIN_ALLOCATABLE,
        }
        to_publish = {key: text for key, text in offered.items() if key not in theirs}
        wanted[section] = dict.fromkeys(before[section]) | to_publish
        listed[section] = sorted(to_publish)
    record = json.dumps(listed, separators=(",", ":")) if any(listed.values()) else None
    wanted["annotations"][keys.PUBLISHED] = record
    return fields.difference(node["metadata"], wanted)


def patch(node: Json, offer: Offer) -> Json:
    """Return the patch that publishes an offer. An empty offer withdraws everything."""
    amounts = dict.fromkeys(published(node)["resources"]) | format_amounts(offer.resources)
    status = {"capacity": amounts, "allocatable": amounts} if amounts else {}
    changes = {"metadata": metadata_patch(node, offer), "status": status}
    return {key: value for key, value in changes.items() if value}
