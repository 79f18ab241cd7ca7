"""Fetch packages into the lab's cache."""

import fcntl
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.process import LabError, UnavailableError, run

CACHE = Path(os.environ.get("KOORDLET_LAB_CACHE") or Path.home() / ".cache" / "koordlet-lab")
_ARTIFACT = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"


@contextmanager
def _lock(name: str) -> Iterator[None]:
    """Tests run side by side, so one download must not hold up those that need another."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def debian_mirror() -> str:
    """The main Debian archive, as this machine's apt sources name it."""
    system = platform.freedesktop_os_release()
    if system.get("ID") == "debian":
        query = ["--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
        for line in run("apt-get", "indextargets", *query).splitlines():
            release, uri = line.split(" ", 1)
            if "-" not in release and "debian" in uri.rstrip("/").rpartition("/")[2]:
                return uri
    raise UnavailableError("this needs Debian, with its main archive among apt's sources")


def debian_package(name: str, suite: str) -> Path:
    """Unpack (never install) one signed package into the cache; return its root.

    On another distribution that has apt, it comes from that distribution instead.
    """
    root = CACHE / "deb" / f"{name}-{suite}"
    with _lock(root.name):
        if root.exists():
            return root
        if not shutil.which("apt-get"):
            raise UnavailableError(f"{name} is not on PATH, and there is no apt to fetch it with")
        print(f"lab: fetching {name}", file=sys.stderr)
        root.parent.mkdir(exist_ok=True)
        with _lock(f"apt-{suite}"), tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            apt = _private_apt(suite)
            run(*apt, "update")
            run(*apt, "download", name, cwd=Path(scratch))
            run("dpkg-deb", "-x", next(Path(scratch).glob("*.deb")), f"{scratch}/root")
            os.rename(f"{scratch}/root", root)
    return root


def _private_apt(suite: str) -> list[str]:
    """An apt command with its own state: the machine's lists and locks stay untouched."""
    state = CACHE / "apt" / suite
    (state / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    options = {"State::Lists": state / "lists", "State::status": os.devnull, "Cache": state}
    if platform.freedesktop_os_release().get("ID") == "debian":
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        sources = state / "sources.list"
        sources.write_text(f"deb [signed-by={keyring}] {debian_mirror()} {suite} main\n")
        options |= {"Etc::sourcelist": sources, "Etc::sourceparts": os.devnull}
    # The machine's apt hooks act on the machine's own state, so drop them.
    hooks = state / "no-hooks.conf"
    hooks.write_text("#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n")
    return ["apt-get", "-qq", f"-c={hooks}", *(f"-oDir::{k}={v}" for k, v in options.items())]


def apt_install(*packages: str) -> None:
    """Install on the machine itself those of `packages` that it lacks."""
    with _lock("dpkg"):
        run("sh", Path(__file__).with_name("apt-install.sh"), *packages)


def maven_jars(name: str, *coordinates: str) -> Path:
    """Resolve artifacts, each as group:name:version, into a directory of the cache."""
    home = CACHE / name
    with _lock(name):
        if not (home / ".complete").exists():
            if not shutil.which("mvn"):
                raise UnavailableError(f"Maven and Java are not on PATH; they fetch and run {name}")
            print(f"lab: fetching {name}", file=sys.stderr)
            home.mkdir(exist_ok=True)
            needs = (
                f"<dependency>{_ARTIFACT.format(*one.split(':'))}</dependency>"
                for one in coordinates
            )
            (home / "pom.xml").write_text(
                f"<project><modelVersion>4.0.0</modelVersion>{_ARTIFACT.format('lab', name, 1)}"
                f"<dependencies>{''.join(needs)}</dependencies></project>"
            )
            where = f"-Dmaven.repo.local={CACHE}/maven", f"-DoutputDirectory={home}/jars"
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
            run(
                "sh",
                "-c",
                'mvn -q -B "$@" >&2',
                "mvn",
                *where,
                "-DincludeScope=runtime",
                goal,
                cwd=home,
            )
            (home / ".complete").touch()
    return home / "jars"


def require_micromamba() -> None:
    if not shutil.which("micromamba"):
        raise UnavailableError("micromamba is not on PATH; it fetches Kubernetes and runc")


def conda_install(prefix: Path, *specs: str) -> None:
    require_micromamba()
    with _lock("micromamba"):
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *specs)


def conda_bin(name: str, *specs: str) -> Path:
    """Install conda-forge packages into the cache; return their bin directory."""
    prefix = CACHE / name
    with _lock(name):
        if not (prefix / ".complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            conda_install(prefix, *specs)
            if not (prefix / "bin").is_dir():
                raise LabError(f"{', '.join(specs)} brought no programs")
            (prefix / ".complete").touch()
    return prefix / "bin"
