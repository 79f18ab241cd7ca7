"""Keep the certificates in a Secret that replicas share, and have the API server trust them."""

import asyncio
import base64
import logging
import os
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from koordlet.cluster import certificates
from koordlet.cluster.certificates import Files
from koordlet.control.supervisor import Supervisor
from koordlet.kube.client import KubeClient
from koordlet.kube.resources import SECRET, Resource

log = logging.getLogger(__name__)

_INTERVAL_S = 10
WEBHOOK_CONFIGURATIONS = tuple(
    Resource(
        f"{kind}WebhookConfiguration",
        f"{kind.lower()}webhookconfigurations",
        "admissionregistration.k8s.io",
    )
    for kind in ("Mutating", "Validating")
)


class CertificateController:
    def __init__(self, client: KubeClient, namespace: str, name: str, hosts: Sequence[str]) -> None:
        """`name` is the Secret's, and that of both webhook configurations."""
        self._client = client
        self._namespace = namespace
        self._name = name
        self._hosts = hosts
        self._files: Files = {}
        self._current: dict[bool, ssl.SSLContext] = {}
        self._loaded = asyncio.Event()

    async def start(self, supervisor: Supervisor) -> None:
        """Keep the certificates renewed. Return once there are some."""
        supervisor.periodic("certificates", _INTERVAL_S, self._load)
        await self._loaded.wait()

    def start_publishing(self, supervisor: Supervisor) -> None:
        supervisor.periodic("ca-bundle", _INTERVAL_S, self._publish)

    def context(self, *, is_mutual: bool) -> ssl.SSLContext:
        """Return a TLS context in which each new connection gets the latest certificate."""

        def switch(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self._current[is_mutual]

        context = _server_context(self._files, is_mutual)
        context.sni_callback = switch
        return context

    async def _load(self) -> None:
        files = await self._renew()
        if files != self._files:
            self._current = {mutual: _server_context(files, mutual) for mutual in (False, True)}
            self._files = files
            self._loaded.set()

    async def _publish(self) -> None:
        """Put the CA's certificate into the webhook configurations, if the chart has made them."""
        bundle = base64.b64encode(self._files["ca.crt"]).decode()
        for resource in WEBHOOK_CONFIGURATIONS:
            found = await self._client.find(resource, self._name) or {}
            clients = [hook["clientConfig"] for hook in found.get("webhooks", ())]
            if any(client.get("caBundle") != bundle for client in clients):
                for client in clients:
                    client["caBundle"] = bundle
                unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
                patch = {"metadata": unchanged, "webhooks": found["webhooks"]}
                await self._client.call("patch", resource, self._name, patch)

    async def _renew(self) -> Files:
        """Return the Secret's files, after renewing them if necessary.

        If two replicas write at once, one fails, and then reads what the other wrote.
        """
        secret = await self._client.find(SECRET, self._name, namespace=self._namespace)
        old = {key: base64.b64decode(text) for key, text in (secret or {}).get("data", {}).items()}
        files = certificates.renewed(old, self._hosts, datetime.now(UTC))
        if files != old:
            data = {key: base64.b64encode(content).decode() for key, content in files.items()}
            call = partial(self._client.call, namespace=self._namespace)
            if secret:
                unchanged = {"resourceVersion": secret["metadata"]["resourceVersion"]}
                await call("patch", SECRET, self._name, {"metadata": unchanged, "data": data})
            else:
                await call("create", SECRET, body={"metadata": {"name": self._name}, "data": data})
            log.info("issued certificates, and stored them in the Secret %s", self._name)
        return files


def _server_context(files: Files, is_mutual: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module reads only files; this is on no disk.
    with os.fdopen(os.memfd_create("tls"), "wb") as chain:
        chain.write(files["tls.key"] + files["tls.crt"])
        chain.flush()
        context.load_cert_chain(f"/proc/self/fd/{chain.fileno()}")
    if is_mutual:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=files["ca.crt"].decode())
    return context
