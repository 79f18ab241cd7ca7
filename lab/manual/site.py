"""MkDocs hooks that let the same links work in the repository and on the site.

Pages link to files outside docs/ by relative paths. Those files are added to the site, the README
and the changelog as pages, and links are pointed at them. MkDocs then checks every link.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

_OUTSIDE_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent

    def add(path: str) -> None:
        uri = _site_path(path)
        if uri not in files.src_uris and (root / path).is_file():
            source = str(root / path)
            shown = InclusionLevel.INCLUDED  # even if it is in a hidden folder, such as .github
            files.append(File.generated(config, uri, abs_src_path=source, inclusion=shown))

    for path in _OUTSIDE_PAGES:
        add(path)
    for page in files.documentation_pages():
        for link in _RELATIVE_LINK.findall(page.content_string):
            add(_target_of(link, page))
    return files


def on_page_markdown(markdown: str, page: Page, **unused: Any) -> str:
    def on_site(link: re.Match[str]) -> str:
        target = _site_path(_target_of(link[0], page.file))
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    return _RELATIVE_LINK.sub(on_site, markdown)


def _target_of(link: str, page: File) -> str:
    """Return the path in the repository that a page's link leads to."""
    is_outside = page.src_uri in _OUTSIDE_PAGES.values()
    folder = "" if is_outside else posixpath.dirname(f"docs/{page.src_uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def _site_path(path: str) -> str:
    """Return where a file of the repository is on the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return _OUTSIDE_PAGES.get(path, f"repository/{path}")
