"""The report that the NVML helper sends the daemon, as one line of JSON."""

import msgspec


class Card(msgspec.Struct):
    index: int
    uuid: str = ""
    minor: int | None = None
    name: str = ""
    memory: int = 0
    bus_id: str = ""
    mig: bool = False
    links: list[str] = []  # for each active NVLink, the PCI address at its far end
    fault: str = ""


class ProcessUse(msgspec.Struct):
    pid: int
    memory: int | None = None
    busy_percent: float | None = None


class CardUse(msgspec.Struct):
    """A card's utilisation. A field is None if the card or its driver does not report it."""

    busy_percent: float | None = None
    memory: int | None = None
    processes: list[ProcessUse] = []


class Report(msgspec.Struct):
    driver_version: str = ""
    cards: list[Card] = []
    problem: str = ""  # why NVML cannot be asked, if it cannot
    use: dict[str, CardUse] = {}  # by UUID
