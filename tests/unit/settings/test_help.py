"""`--help` and shell completion."""

import os
import re
import subprocess
import sys

import pytest

from koordlet.cli.main import cli, main
from koordlet.settings.settings import FLAGS
from lab.project import ROOT


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")

    def printed(*words):
        with pytest.raises(SystemExit) as stopped:
            main(words)
        assert stopped.value.code == 0
        return capsys.readouterr().out

    return printed


@pytest.fixture
def complete(printed, monkeypatch):
    def complete(line):
        monkeypatch.setenv("_KOORDLET_COMPLETE", "bash_complete")
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        return printed().split()

    return complete


def letters(text):
    return "".join(text.split())


def flags_by_heading(text):
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {title: re.findall(r"(?m)^  (?:-\w, )?--([a-z-]+)", body) for title, body in sections}


def test_a_narrow_terminal_gets_each_commands_whole_summary(printed):
    listing = printed("--help").partition("Commands:")[2]
    assert "..." not in listing
    for command in cli.commands.values():
        assert letters(command.help.partition("\n\n")[0]) in letters(listing)


def test_the_daemons_help_lists_each_flag_once_under_its_subject(printed):
    expected = {"Options": ["config", "help"]}
    for name, flag in FLAGS.items():
        expected.setdefault(flag.subject, []).append(name)
    assert flags_by_heading(printed("run", "--help")) == expected


def test_another_commands_help_lists_only_the_flags_that_matter_to_it(printed):
    assert flags_by_heading(printed("quota", "--help")) == {
        "Options": ["output", "config", "help"],
        "Kubernetes": ["kubeconfig"],
    }


def test_every_choice_that_the_help_offers_is_accepted():
    for flag in FLAGS.values():
        for choice in flag.choices:
            assert flag.parse(choice) in (choice, {"on": True, "off": False}.get(choice))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("koordlet to", ["plain,top", "plain,topology"]),
        ("koordlet run --protection-", ["plain,--protection-evicts"]),
        ("koordlet run --protection o", ["plain,on", "plain,observe", "plain,off"]),
        ("koordlet topology -o y", ["plain,yaml"]),
        ("koordlet plan -f exa", ["file,exa"]),
        ("koordlet run --state-dir /v", ["dir,/v"]),
    ],
)
def test_commands_flags_and_values_are_completed(complete, line, expected):
    assert complete(line) == expected


def test_the_manuals_line_turns_completion_on_in_bash(tmp_path):
    page = (ROOT / "docs/tasks/shell-completion.md").read_text()
    line = re.search(r"(?m)^eval .*bash_source.*", page)[0]
    program = tmp_path / "koordlet"
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -m koordlet "$@"\n')
    program.chmod(0o755)
    press_tab = "COMP_WORDS=(koordlet doc); COMP_CWORD=1; _koordlet_completion koordlet"
    done = subprocess.run(
        ["bash", "-c", f'{line}\n{press_tab}\necho "${{COMPREPLY[@]}}"'],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "doctor\n"


@pytest.mark.parametrize(("shell", "sign"), [("zsh", "#compdef koordlet"), ("fish", "complete ")])
def test_other_shells_get_a_completion_script(printed, monkeypatch, shell, sign):
    monkeypatch.setenv("_KOORDLET_COMPLETE", f"{shell}_source")
    assert sign in printed()
