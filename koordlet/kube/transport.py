"""Authenticated HTTP connections to the API server.

A node has a service account, or a kubeconfig with a token or a certificate. urllib3 is enough for
those. Credential plugins, passwords and proxies are left to the kubernetes package, whose import
alone takes 15 MiB and 0.2 s.
"""

import os
import ssl
from base64 import b64decode
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Protocol

import msgspec
import urllib3

from koordlet.api.errors import InputError
from koordlet.kube import kubeconfig
from koordlet.kube.kubeconfig import Cluster, User

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_CONNECT_S = 5
_CONNECTIONS = 64  # one for each informer, and for each call that may be under way
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class Transport(Protocol):
    url: str

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: object, timeout_s: float
    ) -> Any:
        """Return urllib3's response, with its body unread. Each caller retries for itself."""


def connect(path: Path | None) -> Transport:
    """Use a kubeconfig, or else the pod's service account. Raises InputError."""
    try:
        cluster, user = kubeconfig.read(path) if path else _service_account()
        has_proxy = cluster.proxy_url or any(
            value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES
        )
        if has_proxy or user.exec or user.auth_provider or user.username:
            return _ThroughPackage(path)
        return _Direct(cluster, user, path.absolute().parent if path else SERVICE_ACCOUNT)
    except Exception as error:  # the package raises many kinds
        cause = " ".join(str(error).split())
        if isinstance(error, OSError) and error.filename:
            is_other_file = error.filename != str(path)
            cause = f"{error.filename}: {error.strerror}" if is_other_file else f"{error.strerror}"
        place = f"--kubeconfig {path}" if path else "the service account"
        raise InputError(f"{place}: {cause}") from None


def _service_account() -> tuple[Cluster, User]:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        raise InputError("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not both set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Cluster(server, certificate_authority="ca.crt"), User(token_file="token")


class _Direct:
    def __init__(self, cluster: Cluster, user: User, directory: Path) -> None:
        self.url = cluster.server.rstrip("/")
        self._token = user.token
        self._token_file = directory / user.token_file if user.token_file else None
        self._authorization()  # so that a missing file is reported at once
        options: dict[str, Any] = {}
        if self.url.startswith("https"):
            options["ssl_context"] = context = _tls_context(cluster, user, directory)
            options["cert_reqs"] = context.verify_mode
            options["server_hostname"] = cluster.tls_server_name or None
        self._pool = urllib3.connection_from_url(self.url, maxsize=_CONNECTIONS, **options)
        self._prefix = urllib3.util.parse_url(self.url).path or ""  # as Rancher's servers have

    def _authorization(self) -> dict[str, str]:
        """The file is read for each call, since the kubelet replaces the token in it."""
        token = self._token or (self._token_file and self._token_file.read_text().strip())
        return {"Authorization": f"Bearer {token}"} if token else {}

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: object, timeout_s: float
    ) -> Any:
        return self._pool.urlopen(
            method,
            self._prefix + path,
            None if body is None else msgspec.json.encode(body),
            {**headers, **self._authorization()},
            retries=False,
            redirect=False,
            timeout=urllib3.Timeout(connect=min(_CONNECT_S, timeout_s), read=timeout_s),
            preload_content=False,
        )


def _tls_context(cluster: Cluster, user: User, directory: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with ExitStack() as stack:

        def pem_file(data: str | None, name: str | None) -> str | None:
            """OpenSSL takes a key only from a file, so embedded data is put in one for a moment."""
            if data:
                file = stack.enter_context(NamedTemporaryFile(buffering=0))
                file.write(b64decode(data))
                return file.name
            if name:
                (directory / name).stat()  # OpenSSL would not say which file is missing
                return str(directory / name)
            return None

        if cluster.insecure_skip_tls_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif ca := pem_file(cluster.certificate_authority_data, cluster.certificate_authority):
            context.load_verify_locations(ca)
        else:
            context.load_default_certs()
        if certificate := pem_file(user.client_certificate_data, user.client_certificate):
            context.load_cert_chain(certificate, pem_file(user.client_key_data, user.client_key))
    return context


class _ThroughPackage:
    """Its typed API and models are never touched: they would cost 20 MiB more."""

    def __init__(self, path: Path | None) -> None:
        from kubernetes import client, config

        settings = client.Configuration()
        if path:
            config.load_kube_config(str(path), None, settings, persist_config=False)
        else:
            config.load_incluster_config(settings)
        settings.retries = False
        settings.connection_pool_maxsize = _CONNECTIONS
        self._client = client.ApiClient(settings)
        self.url = settings.host

    def send(
        self, method: str, path: str, headers: Mapping[str, str], body: object, timeout_s: float
    ) -> Any:
        from kubernetes.client import ApiException

        client = self._client
        client.user_agent = headers["User-Agent"]
        method, url, sent, _, _ = client.param_serialize(
            method, path, header_params=dict(headers), auth_settings=["BearerToken"]
        )
        timeouts = min(_CONNECT_S, timeout_s), timeout_s
        try:
            return client.call_api(method, url, sent, body, _request_timeout=timeouts).response
        except ApiException as error:  # its form of a failed TLS handshake
            raise urllib3.exceptions.SSLError(error.reason) from error
