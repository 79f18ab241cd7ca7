"""The MkDocs site. `make lint` builds the real one; this shows that its checks can fail."""

import json
import subprocess
import sys

import pytest
import yaml

from lab.project import ROOT


@pytest.fixture
def build(tmp_path):
    """Builds a site of three pages with the project's configuration."""

    def build(readme="", changelog="", page=""):
        config = yaml.safe_load((ROOT / "mkdocs.yml").read_text())
        config["hooks"] = [str(ROOT / hook) for hook in config["hooks"]]
        config["nav"] = ["index.md", "tasks/page.md", "changelog.md"]
        files = {
            "mkdocs.yml": yaml.dump(config),
            "README.md": f"# Home\n\n{readme}",
            "CHANGELOG.md": f"# Changelog\n\n{changelog}",
            "docs/tasks/page.md": f"# Page\n\n## Steps\n\n{page}",
            "examples/pod.yaml": "kind: Pod",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "mkdocs", "build"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return build


def test_the_site_can_be_searched_and_has_the_files_that_pages_link_to(build, tmp_path):
    done = build(readme="[a](docs/tasks/page.md#steps)", page="[pod](../../examples/pod.yaml)")
    assert done.returncode == 0, done.stderr
    site = tmp_path / "build/site"
    assert 'href="../repository/examples/pod.yaml"' in (site / "tasks/page.html").read_text()
    assert (site / "repository/examples/pod.yaml").read_text() == "kind: Pod"
    index = json.loads((site / "search/search_index.json").read_text())
    assert "tasks/page.html#steps" in [entry["location"] for entry in index["docs"]]


def test_each_kind_of_broken_link_fails_the_build(build):
    done = build(
        readme="[a](docs/tasks/no-such-page.md)",
        changelog="[b](docs/tasks/page.md#no-such-anchor)",
        page="[c](../../examples/no-such-file.yaml)",
    )
    assert done.returncode == 1
    warnings = "".join(line for line in done.stderr.splitlines() if line.startswith("WARNING"))
    for target in ("no-such-page", "no-such-anchor", "no-such-file"):
        assert target in warnings
