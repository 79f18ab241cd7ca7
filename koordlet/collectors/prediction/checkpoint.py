"""The prediction models on disk, so that a restart does not begin a day of learning again."""

import logging
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from koordlet.collectors.prediction.peaks import Model
from koordlet.host import stored

log = logging.getLogger(__name__)

FORMAT = 1


def load(path: Path) -> dict[str, Model]:
    """Read the models. A damaged line loses one model, and a copy of the file is then kept."""
    models = {}
    damaged = 0
    for number, line in enumerate((stored.read(path) or b"").splitlines()):
        try:
            if number == 0:
                stored.check_format(path, line, FORMAT)
            else:
                model = msgspec.json.decode(line, type=Model)
                models[model.key] = model
        except stored.DAMAGE:
            damaged += 1
    if damaged:
        log.warning("%s has %d damaged lines; it is kept as %s.damaged", path, damaged, path.name)
        with suppress(OSError):
            shutil.copy(path, f"{path}.damaged")
    return models


def encode(models: Iterable[Model]) -> bytes:
    """Encode one model at a time, so that the calling thread never holds the GIL for long."""
    return b"".join([msgspec.json.encode(item) + b"\n" for item in ({"format": FORMAT}, *models)])
