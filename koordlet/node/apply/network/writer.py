"""Make the network match what is wanted, and put back what no longer is. Its methods block."""

import logging
import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from koordlet.api.bandwidth import Direction, NetClass, format_bits
from koordlet.control.action_queue import ActionQueue
from koordlet.host.kernel import Kernel
from koordlet.host.net import rules
from koordlet.host.net.links import default_interfaces, links_of, own_namespace
from koordlet.model import controls
from koordlet.model.action import ActionKind
from koordlet.model.network import Member, Shaping
from koordlet.model.plan import NODE
from koordlet.node.apply.journal import Entry, EntryKind, Journal
from koordlet.node.apply.network import limits, terway_files, uplinks
from koordlet.node.apply.network.classifier import Classifier
from koordlet.node.apply.network.limits import AppliedLimits
from koordlet.node.apply.network.uplinks import Uplink
from koordlet.qos import network

log = logging.getLogger(__name__)

_PODS_A_CHECK = 3


@dataclass(frozen=True, slots=True)
class PodNetwork:
    """What was found and done in a pod's namespace."""

    member: Member
    addresses: tuple[bytes, ...] = ()
    limits: AppliedLimits = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True, slots=True)
class NetworkStatus:
    """The state of the network. It is never changed, so any thread may read it."""

    uplinks: Sequence[Uplink] = ()
    problems: Sequence[str] = ()
    is_classifying: bool = False


class NetworkWriter:
    def __init__(
        self,
        kernel: Kernel,
        journal: Journal,
        interfaces: Sequence[str] = (),
        actions: ActionQueue | None = None,
    ) -> None:
        self._actions = actions or ActionQueue()
        self._kernel = kernel
        self.journal = journal
        self._named = interfaces
        self.classifier = Classifier(kernel.cgroups)
        self.pods: dict[str, PodNetwork] = {}  # by owner
        self.seen = NetworkStatus()
        self._shaped: Shaping | None = None  # its classes and total are on the uplinks
        self._hosts_addresses: set[bytes] = set()
        self._to_check: deque[str] = deque()

    def converge(self, wanted: Shaping, *, verify: bool = False) -> None:
        """Make the network match. With `verify`, also check that earlier work is still there."""
        ours = Shaping() if wanted.by_terway else wanted
        self._converge_pods(ours, verify)
        found = self.seen.uplinks
        home = self._kernel.roots.terway
        uplink = "".join(self._uplink_names()[:1]) if wanted.by_terway else ""
        problems = [*terway_files.converge(home, wanted, uplink, self.journal)]
        try:
            found = self._shape(ours, verify, problems)
        except OSError as error:
            problems.append(error.strerror or str(error))
        for problem in set(problems) - set(self.seen.problems):
            log.warning("network: %s", problem)
        has_queues = any(uplink.queues for uplink in found)
        fault = self.classifier.fault_of(rules.PODS)
        self.seen = NetworkStatus(found, problems, is_classifying=has_queues and not fault)
        self.journal.tidy()

    def _note(self, owner: str, title: str, what: str, place: EntryKind, *texts: str) -> None:
        """Journal a change. `texts` are the earlier value, and then ours."""
        feature = network.TC.name
        self.journal.put(
            [Entry(owner, title, feature, what, controls.NET_CLASS, place, texts[0], texts[1:])]
        )

    def _entries(self, place: EntryKind) -> list[Entry]:
        some = (
            self.journal.entries() if place is EntryKind.NAMESPACE else self.journal.owned_by(NODE)
        )
        return [entry for entry in some if entry.place is place]

    # --- Pods ---

    def _converge_pods(self, wanted: Shaping, verify: bool) -> None:
        members = {member.owner: member for member in wanted.members if member.sandbox}
        for entry in self._entries(EntryKind.NAMESPACE):
            if entry.owner not in members:
                self.visit(Member(entry.owner, entry.title, tuple(entry.ours), NetClass.L0))
        self.pods = {owner: visit for owner, visit in self.pods.items() if owner in members}
        due = set()
        if verify:  # a pod that may administer its network can remove its limits
            self._to_check = self._to_check or deque(o for o, m in members.items() if m.limits)
            due = {self._to_check.popleft() for _ in range(min(len(self._to_check), _PODS_A_CHECK))}
        for owner, member in members.items():
            last = self.pods.get(owner)
            is_same = last and (last.member is member or last.member == member)
            if last and is_same and owner in due:
                self._check(member)
            elif not (last and is_same) or (verify and not last.addresses):
                self.pods[owner] = self.visit(member)

    def _check(self, member: Member) -> None:
        """Visit a pod that has not changed, and record each limit that had to be put back."""
        last = self.pods[member.owner]
        found = self.limits_now(member)
        self.pods[member.owner] = visit = self.visit(member)
        for way, bits in visit.limits.items():
            if isinstance(bits, int) and last.limits.get(way) == bits and way not in found:
                what = f"its {way} limit of {format_bits(bits)} is put back"
                self._actions.add(
                    ActionKind.REPAIR, member.title, what, "something else removed it"
                )

    def visit(self, member: Member) -> PodNetwork:
        last = self.pods.get(member.owner)
        key = (member.owner, controls.NET_CLASS, EntryKind.NAMESPACE)
        is_same = last is not None and last.member.sandbox == member.sandbox
        visit = PodNetwork(member, problem="it has no process yet")
        is_noted = self.journal.get(key)
        if member.limits:
            self._note(
                member.owner, member.title, member.owner, EntryKind.NAMESPACE, "", *member.cgroups
            )
        try:
            if pid := self._process_of(member):
                with links_of(f"{self._kernel.roots.proc}/{pid}/ns/net") as links:
                    found = links.addresses()
                    outcome = {}
                    if member.limits or is_noted:
                        outcome = dict(limits.apply(links, set(found.values()), member.limits))
                # Addresses that it gives itself later could be anyone's.
                first = last.addresses if last and is_same else ()
                visit = PodNetwork(member, first or tuple(found), outcome)
            if not member.limits:
                self.journal.drop([key])
        except OSError as error:
            visit = PodNetwork(member, problem=error.strerror or str(error))
            if not last or last.problem != visit.problem:
                log.warning("%s: its network cannot be set: %s", member.title, visit.problem)
        _log_limits(visit, last if is_same else None)
        return visit

    def limits_now(self, member: Member) -> dict[Direction, int]:
        """Read a pod's limits for `explain`, and change nothing."""
        with suppress(OSError):
            if pid := self._process_of(member):
                with links_of(f"{self._kernel.roots.proc}/{pid}/ns/net") as links:
                    return limits.read(links, set(links.addresses().values()))
        return {}

    def _process_of(self, member: Member) -> int | None:
        """Return a process in the pod's network namespace, by preference the sandbox's.

        Some of a pod's processes may be on the host's network: CRI-O's conmon, or a VM's shim.
        """
        found = filter(None, map(self._kernel.tasks.of, member.cgroups))
        pids = [pid for tasks in found for pid in tasks.pids]
        pids.sort(key=lambda pid: (pid != member.pid, pid))
        for pid in pids:
            with suppress(FileNotFoundError):  # it has just ended
                if os.readlink(f"{self._kernel.roots.proc}/{pid}/ns/net") != own_namespace():
                    return pid
        return None

    def _addresses(self) -> dict[bytes, NetClass]:
        """Return each address's class. If two pods claim one, the better class counts."""
        classes: dict[bytes, NetClass] = {}
        for visit in self.pods.values():
            for address in visit.addresses:
                classes[address] = min(classes.get(address, NetClass.L2), visit.member.net_class)
        classes |= dict.fromkeys(self._hosts_addresses, NetClass.L0)
        return {
            address: net_class
            for address, net_class in classes.items()
            if net_class is not NetClass.L0
        }

    # --- Uplinks ---

    def _uplink_names(self) -> list[str]:
        """Return the NICs to shape. While there is no default route, keep those already shaped."""
        known = [entry.cgroup for entry in self._entries(EntryKind.UPLINK)]
        return list(self._named) or default_interfaces() or known

    def _shape(self, wanted: Shaping, verify: bool, problems: list[str]) -> Sequence[Uplink]:
        known = {entry.cgroup: entry for entry in self._entries(EntryKind.UPLINK)}
        if not (wanted.uses_uplinks or known):
            return []
        is_elsewhere = any(entry.ours != (own_namespace(),) for entry in known.values())
        if is_elsewhere and not wanted.uses_uplinks:
            raise OSError(0, f"{', '.join(known)} was shaped in another network namespace")
        found = self.seen.uplinks
        terms = replace(wanted, members=())
        if verify or terms != self._shaped:  # the routes take 8 ms to read, with 250 pods
            names = self._uplink_names() if wanted.classes else list(wanted.link_rates)
            for name in names:
                self._note(NODE, "node", name, EntryKind.UPLINK, "", own_namespace())
            with links_of() as links:
                found = [uplinks.shape(links, name, wanted) for name in names]
                if terms != self._shaped:
                    self._hosts_addresses = set(links.addresses())
            self._shaped = terms
        if wanted.uses_uplinks:
            on_host = (member for member in wanted.members if not member.sandbox)
            problems += (problem for uplink in found for problem in uplink.problems)
            problems += self.classifier.converge(found, self._addresses(), on_host, verify=verify)
            if not found:
                problems.append("there is no default route; set --network-interface")
        else:
            self.classifier.clear()
        for name in known.keys() - {uplink.name for uplink in found}:
            with links_of() as links:
                uplinks.unshape(links, name)
            self.journal.drop([known[name].key])
        return found


def _log_limits(visit: PodNetwork, last: PodNetwork | None) -> None:
    for way, outcome in visit.limits.items() - (last.limits if last else {}).items():
        if isinstance(outcome, int):
            is_first = not (last and way in last.limits)  # protection changes one again and again
            level = logging.INFO if is_first else logging.DEBUG
            bits = format_bits(outcome)
            log.log(level, "%s: %s is limited to %s", visit.member.title, way, bits)
        else:
            log.warning("%s: %s is not limited: %s", visit.member.title, way, outcome)
