"""`make docs`: rewrite the generated sections of the reference pages."""

from lab.manual.pages import GENERATORS, regenerated

for page in GENERATORS:
    page.write_text(regenerated(page))
