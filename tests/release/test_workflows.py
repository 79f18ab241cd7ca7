"""The GitHub workflows, as far as they can be checked without GitHub."""

import os
import shutil
import subprocess

import pytest
import yaml

from lab.downloads import conda_bin
from lab.project import ROOT, VERSION

WORKFLOWS = ROOT / ".github/workflows"


def run_release_step(job, name, tree, **variables):
    steps = yaml.safe_load((WORKFLOWS / "release.yaml").read_text())["jobs"][job]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == name)
    environment = {"PATH": f"{tree}:{os.environ['PATH']}", **variables}
    return subprocess.run(
        ["bash", "-ec", script], cwd=tree, env=environment, capture_output=True, text=True
    )


def test_actionlint_accepts_them():
    programs = conda_bin("actionlint", "actionlint", "shellcheck")
    files = sorted(WORKFLOWS.iterdir())
    argv = [programs / "actionlint", f"-shellcheck={programs}/shellcheck", *files]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert [file.name for file in files] == ["checks.yaml", "release.yaml"]
    assert done.stdout + done.stderr == ""
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("tag", "section", "image", "cause"),
    [
        pytest.param(f"v{VERSION}", VERSION, "a/b", "", id="ready"),
        pytest.param("v99", VERSION, "a/b", "the tag is v99, but pyproject.toml has", id="tag"),
        pytest.param(f"v{VERSION}", "Unreleased", "a/b", "has no section for", id="changelog"),
        pytest.param(f"v{VERSION}", VERSION, "", "set the repository variable IMAGE", id="image"),
    ],
)
def test_a_release_that_is_not_ready_stops_with_the_cause(tmp_path, tag, section, image, cause):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "CHANGELOG.md").write_text(f"# Changelog\n\n## {section}\n")
    (output := tmp_path / "output").touch()
    step = "Check the tag, the changelog and the settings"
    done = run_release_step(
        "validate", step, tmp_path, GITHUB_REF_NAME=tag, IMAGE=image, GITHUB_OUTPUT=output
    )
    assert cause in done.stdout
    assert done.returncode == (1 if cause else 0)
    assert output.read_text() == ("" if cause else f"version={VERSION}\n")


@pytest.mark.parametrize("version", ["2.0.0", "2.0.0-rc.1"])
def test_a_releases_notes_are_its_section_of_the_changelog(tmp_path, version):
    sections = f"## Unreleased\nlater\n## {version}\n### Upgrading\nthis\n## 1.0.0\nearlier\n"
    (tmp_path / "CHANGELOG.md").write_text(sections)
    (tmp_path / "gh").symlink_to(shutil.which("echo"))  # which shows what it would be asked
    step = "Publish the wheels, the sdist and the chart"
    done = run_release_step("publish", step, tmp_path, VERSION=version, GITHUB_REF_NAME="tag")
    assert (tmp_path / "notes.md").read_text() == "### Upgrading\nthis\n"
    assert done.stdout.startswith("release create tag ")
    assert ("--prerelease" in done.stdout) == ("rc" in version)
