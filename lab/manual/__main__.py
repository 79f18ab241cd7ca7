"""`make docs`: rewrite the generated sections of the reference pages, and the charts."""

from lab.manual.charts import charts
from lab.manual.pages import GENERATORS, regenerated

for page in GENERATORS:
    page.write_text(regenerated(page))
for path, svg in charts():
    path.write_text(svg)
