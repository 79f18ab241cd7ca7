"""The world beyond a lab node: a network namespace that is cabled to it, and to nothing else."""

import shlex
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from lab import programs
from lab.containerd import POD_SUBNETS, Container, Containerd
from lab.namespaces import within
from lab.process import run
from lab.workloads import loads

PAYLOAD_SHARE = {4: 1448 / 1514, 6: 1428 / 1514}  # of a full TCP frame, by IP version
_TCP_BYTES_ACKED = 120  # in struct tcp_info; bytes received follow
# It is a process of its own, so that its socket belongs to the container's cgroup.
_FLOW = """
import ctypes, os, socket
assert ctypes.CDLL(None).setns(os.open("{namespace}", os.O_RDONLY), 0) == 0
link, data = socket.create_connection(("{address}", {port})), bytearray(1 << 18)
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, {congestion})
try:
    while link.{verb}(data): pass
except ConnectionError: pass
"""


def shell(namespace: Path, script: str) -> str:
    programs.require("ip", "tc")
    return run("nsenter", f"--net={namespace}", "sh", "-ec", script)


def nft(namespace: Path, words: str) -> str:
    return run("nsenter", f"--net={namespace}", *programs.find_nft(), *shlex.split(words))


def namespace_of(node: Containerd, container: Container) -> Path:
    return Path(f"/proc/{node.inspect(container)['pid']}/ns/net")


class Flow:
    """A TCP connection at full speed, as its far end sees it."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link

    def payload_bytes(self) -> int:
        info = self.link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_BYTES_ACKED + 16)
        return int(sum(struct.unpack_from("QQ", info, _TCP_BYTES_ACKED)))


def megabits(flows: Sequence[Flow], seconds: float = 2) -> list[float]:
    before = [flow.payload_bytes() for flow in flows]
    started = time.monotonic()
    time.sleep(seconds)
    after = [flow.payload_bytes() for flow in flows]
    elapsed_s = time.monotonic() - started
    return [8e-6 * (now - then) / elapsed_s for now, then in zip(after, before, strict=True)]


class Outside:
    """Cable N joins the node's `upN`, 10.9.N.1 and fd00:9:N::1, to .2 and ::2 out here."""

    def __init__(self, node: Containerd) -> None:
        self._node = node

    def __enter__(self) -> Self:
        argv = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
        with ExitStack() as undo:
            holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert undo.enter_context(holder).stdout.readline()  # type: ignore[union-attr]
            self._pid = holder.pid
            self.network = Path(f"/proc/{holder.pid}/ns/net")
            self.plug_in(0)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._undo.close()

    def plug_in(self, n: int) -> None:
        """Each cable has a default route. Only the first leads back to the pods."""
        node = self._node.network
        shell(node, f"ip link add up{n} type veth peer name down{n} netns {self._pid}")
        for namespace, name, end in ((self.network, f"down{n}", 2), (node, f"up{n}", 1)):
            v4 = f"10.9.{n}.{end}/24"
            v6 = f"fd00:9:{n}::{end}/64 nodad"
            shell(
                namespace, f"ip a add {v4} dev {name}; ip a add {v6} dev {name}; ip l set {name} up"
            )
        for subnet, here, there in zip(
            POD_SUBNETS, self._ends(n, 1), self._ends(n, 2), strict=True
        ):
            shell(node, f"ip route add default via {there} metric {n + 1}")
            shell(self.network, f"ip route add {subnet} via {here} metric {n + 1}")

    def limit_wire(self, mbit: int) -> None:
        """The first cable then has a rate each way, and a switch's queue of 25 ms.

        Both queues are out here, so the node's NIC knows nothing of them, as in a cloud.
        """
        queue = f"tbf rate {mbit}mbit burst 125k latency 25ms"
        redirect = "u32 match u32 0 0 action mirred egress redirect dev switch"
        steps = (
            f"tc qdisc add dev down0 root {queue}",
            "ip link add switch up type ifb",
            f"tc qdisc add dev switch root {queue}",
            "tc qdisc add dev down0 ingress",
            f"tc filter add dev down0 ingress {redirect}",
        )
        shell(self.network, "; ".join(steps))

    @staticmethod
    def _ends(n: int, end: int) -> tuple[str, str]:
        return f"10.9.{n}.{end}", f"fd00:9:{n}::{end}"

    @contextmanager
    def flow(
        self,
        whose: Container | str,
        direction: str,
        address: str = "10.9.0.2",
        far_end: Path | None = None,
    ) -> Iterator[Flow]:
        """`whose` is a container, or a cgroup on the node's network."""
        node = self._node
        is_egress = direction == "egress"
        if isinstance(whose, str):
            cgroup = whose
            namespace = node.network
        else:
            cgroup = whose.cgroup
            namespace = namespace_of(node, whose)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with within(
            far_end or self.network, socket.create_server, (address, 0), family=family
        ) as door:
            door.settimeout(60)
            port = door.getsockname()[1]
            verb = "send" if is_egress else "recv_into"
            code = _FLOW.format(
                namespace=namespace,
                address=address,
                port=port,
                verb=verb,
                congestion=congestion_control(),
            )
            with loads.running(code, node.cgroups, cgroup), door.accept()[0] as link:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion_control())
                pump = threading.Thread(target=_pump, args=(link, is_egress))
                pump.start()
                try:
                    yield Flow(link)
                finally:
                    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    with suppress(OSError):
                        link.shutdown(socket.SHUT_RDWR)
                    pump.join()


def congestion_control() -> bytes:
    """One that fills queues, as Linux's usual one does, whatever this machine's default is."""
    available = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text()
    return b"cubic" if "cubic" in available else b"reno"


def _pump(link: socket.socket, is_receiving: bool) -> None:
    data = bytearray(1 << 18)
    with suppress(OSError):
        while link.recv_into(data) if is_receiving else link.send(data):
            pass
