"""Fill the generated sections of the reference pages.

A section lies between the comments `<!-- generated: NAME -->` and `<!-- end -->`. The rest of a
page is written by hand, and is left as it is.
"""

import re
from collections.abc import Callable
from pathlib import Path

from lab.manual import chart_values, command_line, metrics, policy
from lab.project import ROOT

_REFERENCE = ROOT / "docs/reference"
_SECTION = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Each function returns its page's sections by name.
GENERATORS: dict[Path, Callable[[], dict[str, str]]] = {
    _REFERENCE / "chart-values.md": chart_values.sections,
    _REFERENCE / "commands.md": command_line.command_sections,
    _REFERENCE / "flags.md": command_line.flag_sections,
    _REFERENCE / "metrics.md": metrics.sections,
    _REFERENCE / "policy.md": policy.sections,
}


def regenerated(page: Path) -> str:
    """Return the page's text, with its sections as the code has them now."""
    sections = GENERATORS[page]()
    text = page.read_text()
    if unmatched := sections.keys() ^ {match[2] for match in _SECTION.finditer(text)}:
        raise ValueError(f"{page} and its generator differ in the sections {sorted(unmatched)}")
    return _SECTION.sub(lambda match: f"{match[1]}\n{sections[match[2]]}\n\n{match[3]}", text)
