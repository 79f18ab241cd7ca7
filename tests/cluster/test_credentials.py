"""Each way of naming a cluster and proving who we are, against a real API server."""

import asyncio
import json
import shutil
import subprocess
import sys
from base64 import b64encode

import pytest
import yaml

from koordlet.kube import transport
from koordlet.kube.client import ApiError, KubeClient
from koordlet.kube.resources import Resource
from lab.process import free_port, run

REVIEW = Resource("SelfSubjectReview", "selfsubjectreviews", "authentication.k8s.io")
CERTIFIED = "koordlet-lab"


@pytest.fixture(autouse=True)
def without_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def kubeconfig(api, tmp_path):
    """Writes one, beside the server's certificate and key, and the administrator's token."""
    shutil.copy(api.ca_file, tmp_path / "ca.crt")
    shutil.copy(api.root / "tls.key", tmp_path)
    (tmp_path / "token").write_text(f"{api.token}\n")

    def write(user, cluster=None):
        cluster = {"server": f"{api.url}/", **(cluster or {"certificate-authority": "ca.crt"})}
        config = {
            "current-context": 2,
            "contexts": [
                {"name": "broken", "context": None},
                {"name": 2, "context": {"cluster": "c", "user": "u"}},
            ],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        return tmp_path / "config"

    return write


def user_of(client):
    review = asyncio.run(client.call("create", REVIEW, body={}))
    return review["status"]["userInfo"]["username"]


def embedded(path):
    return b64encode(path.read_bytes()).decode()


def write_a_strangers_certificate(path):
    run(
        *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=stranger"),
        *("-keyout", path.with_name("stranger.key"), "-out", path),
    )


def test_a_token_may_be_in_a_file_beside_the_kubeconfig(kubeconfig):
    assert user_of(KubeClient(kubeconfig({"tokenFile": "token"}))) == "admin"


def test_a_certificate_may_be_in_files(kubeconfig):
    user = {"client-certificate": "ca.crt", "client-key": "tls.key"}
    assert user_of(KubeClient(kubeconfig(user))) == CERTIFIED


def test_certificates_may_be_embedded(kubeconfig, tmp_path):
    certificate = embedded(tmp_path / "ca.crt")
    key = embedded(tmp_path / "tls.key")
    user = {"client-certificate-data": certificate, "client-key-data": key}
    path = kubeconfig(user, {"certificate-authority-data": certificate})
    assert user_of(KubeClient(path)) == CERTIFIED


def test_a_credential_plugin_is_run(kubeconfig, api):
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": api.token}}
    plugin = {"apiVersion": version, "command": "/bin/echo", "args": [json.dumps(answer)]}
    assert user_of(KubeClient(kubeconfig({"exec": plugin}))) == "admin"


def test_the_servers_name_is_checked(kubeconfig):
    cluster = {"certificate-authority": "ca.crt", "tls-server-name": "other.example"}
    with pytest.raises(ApiError, match=r"not valid for 'other\.example'"):
        user_of(KubeClient(kubeconfig({"tokenFile": "token"}, cluster)))


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_an_unknown_server_is_trusted_only_when_the_kubeconfig_says_so(kubeconfig):
    user = {"tokenFile": "token"}
    with pytest.raises(ApiError, match="certificate verify failed"):
        user_of(KubeClient(kubeconfig(user, {"insecure-skip-tls-verify": False})))
    assert user_of(KubeClient(kubeconfig(user, {"insecure-skip-tls-verify": True}))) == "admin"


def test_a_replaced_authority_is_read_after_one_failure(kubeconfig, api, tmp_path):
    write_a_strangers_certificate(tmp_path / "ca.crt")
    client = KubeClient(kubeconfig({"tokenFile": "token"}))
    shutil.copy(api.ca_file, tmp_path / "ca.crt")
    with pytest.raises(ApiError, match="certificate verify failed"):
        user_of(client)
    assert user_of(client) == "admin"


def test_a_refused_certificate_is_read_again_at_once(kubeconfig, tmp_path):
    write_a_strangers_certificate(tmp_path / "old.crt")
    client = KubeClient(kubeconfig({"client-certificate": "old.crt", "client-key": "stranger.key"}))
    kubeconfig({"client-certificate": "ca.crt", "client-key": "tls.key"})
    assert user_of(client) == CERTIFIED


@pytest.mark.usefixtures("kubeconfig")
def test_a_pod_uses_its_service_accounts_newest_token(api, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.port))
    client = KubeClient(None)
    assert user_of(client) == "admin"
    (tmp_path / "token").write_text(api.token_for("renewed"))
    assert user_of(client) == "system:serviceaccount:default:renewed"


def test_a_proxy_is_not_bypassed(kubeconfig):
    cluster = {"certificate-authority": "ca.crt", "proxy-url": f"http://127.0.0.1:{free_port()}"}
    with pytest.raises(ApiError, match="Connection refused"):
        user_of(KubeClient(kubeconfig({"tokenFile": "token"}, cluster)))


def test_plain_credentials_do_not_load_the_kubernetes_package(api):
    code = (
        "import pathlib, sys; from koordlet.kube.client import KubeClient;"
        "KubeClient(pathlib.Path(sys.argv[1])); print('kubernetes' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", code, api.kubeconfig], text=True)
    assert said == "False\n"
