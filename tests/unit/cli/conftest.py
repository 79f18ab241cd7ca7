import io
import json
import os
import sys
from pathlib import Path

import pytest

from koordlet.cli.main import main


@pytest.fixture
def plan(capsys, monkeypatch):
    """Returns the exit status, and pods by name or the error. Text is given on standard input."""

    def plan(*files, flags=()):
        text = "\n---\n".join(one for one in files if isinstance(one, str))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        names = [f"-f{one}" for one in files if isinstance(one, Path)] + ["-f-"]
        with pytest.raises(SystemExit) as stopped:
            main(["plan", f"--config={os.devnull}", "-ojson", *names, *flags])
        out, error = capsys.readouterr()
        plan.report = json.loads(out) if out else {}
        return stopped.value.code, error or {pod["name"]: pod for pod in plan.report["pods"]}

    return plan
