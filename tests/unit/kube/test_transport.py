import pytest

from koordlet.api.errors import InputError
from koordlet.kube import transport

CONTEXT = "current-context: c\ncontexts: [{name: c, context: {cluster: c, user: u}}]\n"
CLUSTER = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("{}", "missing required field `current-context`"),
        ("a: [", "while parsing"),
        ("current-context: c", "it has no context named 'c'"),
        (CONTEXT, "it has no cluster named 'c'"),
        (f"{CONTEXT}clusters: [name: c]", "the cluster 'c': .* `server`"),
        (f"{CONTEXT}{CLUSTER}users: [{{name: u, user: {{tokenFile: t}}}}]", "/t: No such file"),
        (f"{CONTEXT}{CLUSTER}users: [{{name: u, user: {{client-certificate: c}}}}]", "/c: No such"),
    ],
)
def test_a_bad_kubeconfig_is_one_line(tmp_path, text, cause):
    if text:
        (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=f"^--kubeconfig {tmp_path}/config: .*{cause}[^\n]*$"):
        transport.connect(tmp_path / "config")


def test_a_kubeconfig_that_windows_saved_is_read(tmp_path):
    (tmp_path / "config").write_text(CONTEXT + CLUSTER, encoding="utf-16", newline="\r\n")
    assert transport.connect(tmp_path / "config").url == "https://127.0.0.1:1"
