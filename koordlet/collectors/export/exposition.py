"""Prometheus' text format, for the series that are too many for prometheus-client.

At 250 pods there are tens of thousands. The library would build an object for each and escape its
labels anew, which costs ten times as much, and all in one piece while hooks wait.
"""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Series = Iterable[tuple[str, float | None]]  # pairs of extra label text and a value


def label_text(**labels: object) -> str:
    return ",".join(f'{name}="{str(text).translate(_ESCAPES)}"' for name, text in labels.items())


def more(**labels: object) -> str:
    """Format labels that are appended to a target's labels."""
    return f",{label_text(**labels)}"


def family(
    name: str, meaning: str, targets: Iterable[tuple[str, Series]], *, is_counter: bool = False
) -> Iterator[str]:
    """Yield a metric family as one piece of text for each target.

    None values are left out, and so is an empty family.
    """
    kind = "counter" if is_counter or name.endswith("_total") else "gauge"
    header = f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"
    for labels, series in targets:
        start = f"{name}{{{labels}"
        lines = [f"{start}{extra}}} {value:.15g}\n" for extra, value in series if value is not None]
        if lines and header:
            yield header
            header = ""
        yield "".join(lines)


class _SingleMetric:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


def through_library(metrics: Iterable[Metric]) -> Iterator[str]:
    """Render metrics with prometheus-client, as one piece of text for each family."""
    return (generate_latest(_SingleMetric(metric)).decode() for metric in metrics)
