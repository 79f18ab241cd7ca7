"""Keep the rules that give packets their classes."""

import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from koordlet.api.bandwidth import NetClass
from koordlet.host.cgroups import Cgroups
from koordlet.host.net import rules
from koordlet.host.net.nftables import Nftables, NftTable
from koordlet.model.network import Member
from koordlet.node.apply.network.uplinks import Uplink

_NO_SUCH_FAMILY = errno.EOPNOTSUPP, errno.EAFNOSUPPORT, errno.EPROTONOSUPPORT
# What is lost without each, and what it needs.
_PURPOSES = {
    rules.PODS.key: "no traffic is classified, which needs Linux 5.10",
    rules.HOST.key: "the host's network is all L0, short of Linux 5.13",
    rules.TO_IFB.key: "ingress is not shaped",
    rules.UNROUTED.key: "unrouted pods' egress is L0, short of Linux 5.16",
}


class Classifier:
    def __init__(self, cgroups: Cgroups) -> None:
        self._unified = cgroups.hierarchy("unified")
        self._nftables = Nftables()
        self._kept: dict[
            tuple[int, str], tuple[NftTable, str]
        ] = {}  # each as last put, and its fault

    def fault_of(self, table: NftTable) -> str:
        return self._kept.get(table.key, (table, ""))[1]

    def converge(
        self,
        uplinks: Sequence[Uplink],
        addresses: Mapping[bytes, NetClass],
        on_host: Iterable[Member],
        *,
        verify: bool,
    ) -> list[str]:
        indexes = {uplink.name: uplink.index for uplink in uplinks if uplink.queues}
        ifbs = {uplink.name: uplink.ifb for uplink in uplinks if uplink.ifb}
        wanted: Sequence[NftTable] = (
            rules.TABLES
        )  # empty, since with no queues no class means anything
        if indexes:
            known = rules.address_elements(addresses)
            wanted = (
                rules.pods_table(known, indexes),
                self._host_table(on_host),
                rules.unrouted_table(known, indexes),
                rules.ifb_table(indexes, ifbs),
            )
        return [fault for table in wanted if (fault := self._keep(table, verify))]

    def clear(self) -> None:
        self._kept = {}
        for table in rules.TABLES:
            try:
                self._nftables.put(table)
            except OSError as error:
                if error.errno not in _NO_SUCH_FAMILY:
                    raise

    def _host_table(self, members: Iterable[Member]) -> NftTable:
        """Build the table for work on the host's network.

        It matches by cgroup id, which is read anew because a restart changes it.
        """
        if not self._unified:
            return rules.host_table(None, ())
        ids = {}
        levels = set()
        for member in members:
            for cgroup in member.cgroups:
                with suppress(OSError):
                    ids[os.stat(self._unified + cgroup).st_ino] = member.net_class
                    levels.add(cgroup.count("/"))
        return rules.host_table(ids, levels)

    def _keep(self, table: NftTable, verify: bool) -> str:
        old, fault = self._kept.get(table.key, (None, ""))
        if fault and old == table and not verify:
            return fault
        try:
            is_intact = old == table and not fault
            if is_intact and verify:  # a firewall that reloads may flush everything
                is_intact = self._nftables.count_rules(table) == table.rule_count
            if not (old and is_intact):
                self._nftables.put(table)
            elif table.chains:
                self._nftables.update(old, table)
            fault = ""
        except OSError as error:
            fault = f"nftables: {error.strerror or error}; {_PURPOSES[table.key]}"
        self._kept[table.key] = table, fault
        return fault
