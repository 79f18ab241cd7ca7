"""The programs that the lab runs. A suitable one on PATH is used before any is fetched."""

import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lab.downloads import CACHE, conda_bin, debian_package
from lab.process import UnavailableError, run

_FIRST_WITH_NRI = (1, 7)
_SUITES = {"1": "trixie", "2": "sid"}  # The Debian suite that has each major version.


def require(*names: str) -> None:
    if missing := [name for name in names if not shutil.which(name)]:
        raise UnavailableError(f"not on PATH: {', '.join(missing)}")


def _on_path(name: str) -> Iterator[Path]:
    for directory in (*os.get_exec_path(), "/usr/sbin"):
        if found := shutil.which(name, path=directory):
            yield Path(found).absolute()


def _version(program: Path) -> tuple[int, ...]:
    """Empty if the program does not run here."""
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    match = re.search(r"\sv?(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, match.groups())) if match else ()


@cache
def find_containerd(version: str = "") -> Path:
    """A containerd with NRI, and with its ctr and shim beside it. `version` is a prefix."""
    prefix = tuple(int(part) for part in version.split(".") if part)

    def suits(program: Path) -> bool:
        found = _version(program)
        complete = all(program.with_name(n).exists() for n in ("ctr", "containerd-shim-runc-v2"))
        return complete and found >= _FIRST_WITH_NRI and found[: len(prefix)] == prefix

    if installed := next(filter(suits, _on_path("containerd")), None):
        return installed
    fetched = debian_package("containerd", _SUITES[version[:1] or "1"]) / "usr/bin/containerd"
    if not suits(fetched):
        raise UnavailableError(f"no containerd {version or '1.7 or later'} on PATH or in apt")
    return fetched


@cache
def find_runc() -> Path:
    # Newer suites' runc needs a newer glibc than bookworm's; their containerd does not.
    installed = next(filter(_version, _on_path("runc")), None)
    return installed or debian_package("runc", "bookworm") / "usr/sbin/runc"


def find_new_runc() -> Path:
    """One that turns shares into a weight by the newer formula."""
    return conda_bin("runc-1.4", "runc=1.4") / "runc"


@cache
def find_busybox() -> Path:
    """A static one, since it is all that the images hold."""
    for program in _on_path("busybox"):
        if subprocess.run(["ldd", program], capture_output=True, check=False).returncode:
            return program
    root = debian_package("busybox-static", "bookworm")
    return next(path for path in (root / "bin/busybox", root / "usr/bin/busybox") if path.exists())


def find_cni_plugins() -> Path:
    for directory in map(Path, ("/opt/cni/bin", "/usr/lib/cni")):
        if (directory / "bridge").exists():
            return directory
    return debian_package("containernetworking-plugins", "bookworm") / "usr/lib/cni"


@cache
def find_libpfm() -> Path:
    """A directory that has libpfm4 and nothing else, for LD_LIBRARY_PATH."""
    return next(debian_package("libpfm4", "bookworm").rglob("libpfm.so.4")).parent


@cache
def find_nft() -> list[str]:
    """The command, with the libraries that it needs."""
    if installed := next(_on_path("nft"), None):
        return [str(installed)]
    needs = "libnftables1 libnftnl11 libmnl0 libjansson4 libxtables12 libedit2 libgmp10 libbsd0"
    return _with_libraries(debian_package("nftables", "bookworm") / "usr/sbin/nft", needs)


@cache
def find_stress_ng() -> list[str]:
    if installed := next(_on_path("stress-ng"), None):
        return [str(installed)]
    needs = "libapparmor1 libbsd0 libipsec-mb1 libjudydebian1 libsctp1 libxxhash0 libjpeg62-turbo"
    needs += " libegl1 libgles2 libglvnd0 libgbm1 libdrm2 libwayland-server0"
    return _with_libraries(debian_package("stress-ng", "bookworm") / "usr/bin/stress-ng", needs)


@cache
def find_iperf3() -> list[str]:
    if installed := next(_on_path("iperf3"), None):
        return [str(installed)]
    program = debian_package("iperf3", "bookworm") / "usr/bin/iperf3"
    return _with_libraries(program, "libiperf0 libsctp1")


def _with_libraries(program: Path, packages: str) -> list[str]:
    roots = (debian_package(name, "bookworm") for name in packages.split())
    homes = {str(library.parent) for root in roots for library in root.rglob("lib*.so.*")}
    return ["env", f"LD_LIBRARY_PATH={':'.join(sorted(homes))}", str(program)]


def find_fio() -> Path:
    return next(_on_path("fio"), None) or conda_bin("fio", "fio") / "fio"


def find_valkey() -> Path:
    installed = next(_on_path("valkey-server"), None)
    return installed or conda_bin("valkey", "valkey-server") / "valkey-server"


def find_nginx() -> Path:
    installed = next(_on_path("nginx"), None)
    return installed or debian_package("nginx", "bookworm") / "usr/sbin/nginx"


@cache
def find_loadgen() -> Path:
    return next(_on_path("loadgen"), None) or _compiled("loadgen")


def find_switches() -> Path:
    return _compiled("switches")


def _compiled(name: str) -> Path:
    """One of the C programs in lab/."""
    source = Path(__file__).with_name(f"{name}.c")
    program = CACHE / f"{name}-{zlib.crc32(source.read_bytes()):08x}"
    if not program.exists():
        require("cc")
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = program.with_suffix(f".{os.getpid()}")  # tests run side by side
        run("cc", "-O2", "-Wall", "-Wextra", "-o", draft, source, "-lm")
        draft.replace(program)
    return program


def find_prometheus() -> Path:
    """The directory that has Debian's prometheus and promtool."""
    return debian_package("prometheus", "bookworm") / "usr/bin"


def find_docker() -> list[Path]:
    """The daemon and the client, for the guest."""
    roots = (debian_package(name, "trixie") for name in ("docker.io", "docker-cli"))
    return [path for root in roots for path in root.glob("usr/*bin/docker*") if path.is_file()]
