"""`make manifests`: write the chart's version and schema, and render it to deploy/manifests."""

import re
import tempfile
from pathlib import Path

from lab.cluster.kube_api import helm
from lab.project import ROOT, VERSION
from lab.release.values_schema import schema_of

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
NAMESPACE = "koordinator-system"
_HEADER = "# Generated from the chart by `make manifests`. {}\n"
_NAMESPACE_OBJECT = f"apiVersion: v1\nkind: Namespace\nmetadata: {{name: {NAMESPACE}}}\n"


def chart_metadata() -> str:
    """Return Chart.yaml with the package's version, for installs from a checkout."""
    text = (CHART / "Chart.yaml").read_text()
    return re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {VERSION}", text)


def values_schema() -> str:
    return schema_of((CHART / "values.yaml").read_text())


def render(*arguments: str) -> str:
    with tempfile.TemporaryDirectory() as home:
        fixed = "koordlet", CHART, f"--namespace={NAMESPACE}", "--kube-version=1.30.0"
        return helm("template", *fixed, "--set=installCrds=false", *arguments, home=Path(home))


def generate() -> dict[str, str]:
    job = (
        "--set=reset.enabled=true",
        "--set=reset.nodes={THE-NODE}",
        "--show-only=templates/reset.yaml",
    )
    return {
        "koordlet.yaml": _HEADER.format("The CRDs are in ../crds.") + _NAMESPACE_OBJECT + render(),
        "reset-job.yaml": _HEADER.format("Put a node's name for THE-NODE.") + render(*job),
    }


if __name__ == "__main__":
    (CHART / "Chart.yaml").write_text(chart_metadata())
    (CHART / "values.schema.json").write_text(values_schema())
    for name, text in generate().items():
        (DEPLOY / "manifests" / name).write_text(text)
