"""Find the pods whose cgroups have changed, without planning for every pod again.

Whatever changes a plan has it applied at once. So if the files that the writer read when it last
found nothing to do are still the same, there is still nothing to do.
"""

from collections.abc import Iterable, Mapping

from koordlet.host.files import read_text


class Drift:
    """The text of each owner's files when they last matched its plan.

    Only the writer may use it.
    """

    def __init__(self) -> None:
        self._texts: dict[str, Mapping[str, str | None] | None] = {}  # by owner, then path

    def unsettled(self, owner: str) -> None:
        self._texts[owner] = None

    def settled(self, owner: str, texts: Mapping[str, str | None]) -> None:
        if texts:
            self._texts[owner] = texts
        else:
            self._texts.pop(owner, None)

    def among(self, owners: Iterable[str]) -> list[str]:
        shared: dict[str, str | None] = {}  # their parents' files are everyone's

        def read(path: str) -> str | None:
            return shared[path] if path in shared else shared.setdefault(path, read_text(path))

        return [
            owner
            for owner in owners
            if (texts := self._texts.get(owner, {})) is None
            or any(read(path) != text for path, text in texts.items())
        ]

    def keep_only(self, owners: Iterable[str]) -> None:
        for owner in self._texts.keys() - set(owners):
            del self._texts[owner]
