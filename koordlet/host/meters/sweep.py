"""Read the same numbers for many cgroups, in one call to native/sweep.c."""

import resource
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from struct import Struct
from typing import Any, Generic, NamedTuple, TypeVar

from koordlet.host._native import ffi, lib

T = TypeVar("T")
Row = Sequence[Any]  # the time of the reading, then a float or None for each column


class FieldRule(NamedTuple):
    """Where a number is in a file; see native/sweep.h. Column 0 is the time."""

    column: int
    line: str = ""
    key: str = ""
    scale: float = 1


class Format:
    """The rules for one kind of file."""

    def __init__(self, rules: Iterable[FieldRule], guard: int = 0) -> None:
        """Compile the rules.

        The file is not read again while the column `guard`, from an earlier file, stays the same.
        """
        rules = list(rules)
        self.guard = guard
        self._words = {word: _text(word) for rule in rules for word in (rule.line, rule.key)}
        self.rules = ffi.new(
            "struct kl_rule[]",
            [(self._words[r.line], self._words[r.key], r.scale, r.column) for r in rules],
        )


Files = Iterable[tuple[str, Format]]  # by path


class SweepResult(Mapping[str, T]):
    """One sweep's readings. Most are never asked for, so a row is decoded only when it is."""

    def __init__(
        self, places: Mapping[str, int], data: bytearray, row: Struct, decode: Callable[[Row], T]
    ) -> None:
        self._places = places
        self._data = data
        self._row = row
        self._decode = decode
        self._decoded: dict[str, T] = {}

    def __getitem__(self, key: str) -> T:
        if (value := self._decoded.get(key)) is None:
            numbers = self._row.unpack_from(self._data, self._places[key] * self._row.size)
            row = [number if number == number else None for number in numbers]  # NaN is not itself
            value = self._decoded[key] = self._decode(row)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        """Look a key up directly.

        Mapping.get costs one more call, and an exception for each miss.
        """
        if key in self._decoded:
            return self._decoded[key]
        return self[key] if key in self._places else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class _Source:
    """The owner of the memory that C sees for one key."""

    __slots__ = ("_files", "_last_row", "_pointed_to", "pointer")

    def __init__(self, files: Files, width: int) -> None:
        self._pointed_to = [(_text(path), kind) for path, kind in files]
        entries = [(path, k.rules, len(k.rules), -1, k.guard) for path, k in self._pointed_to]
        self._last_row = ffi.new("double[]", width) if any(e[-1] for e in entries) else ffi.NULL
        self._files = ffi.new("struct kl_file[]", entries)
        self.pointer = ffi.new("struct kl_source *", (self._files, len(entries), self._last_row))


class Sweeper(Generic[T]):
    """A reader of the same files for many keys. It is not thread-safe."""

    def __init__(
        self,
        width: int,
        files_of: Callable[[str], Files],
        decode: Callable[[Row], T],
        most_open: int = 0,
        trust_s: float = 0,
        lag_s: float = 0,
    ) -> None:
        """Keep up to `most_open` files open.

        An open file is quicker to read, but pins about 5 KiB of kernel memory.
        """
        self._width = width
        self._files_of = files_of
        self._decode = decode
        self._row = Struct(f"{width}d")
        state = {"spare_fds": most_open, "trust_s": trust_s, "lag_s": min(lag_s, trust_s)}
        self._state = ffi.new("struct kl_sweeper *", state)
        self._sources: dict[str, _Source] = {}
        self._keys: Sequence[str] | None = None
        self._places: dict[str, int] = {}
        self._pointers = ffi.NULL

    def read(self, keys: Sequence[str], ignored_lines: Iterable[str] = ()) -> SweepResult[T]:
        if keys is not self._keys:
            self._set_keys(keys)
        self._state.ignored = ignored = _text(f" {' '.join(ignored_lines)} ")
        data = bytearray(len(self._places) * self._row.size)
        table = ffi.from_buffer("double[]", data)
        lib.kl_sweep(self._state, self._pointers, len(self._places), table, self._width)
        del ignored  # C had to be done with it first
        return SweepResult(self._places, data, self._row, self._decode)

    def _set_keys(self, keys: Sequence[str]) -> None:
        old = self._sources
        self._sources = {
            key: old.pop(key) if key in old else _Source(self._files_of(key), self._width)
            for key in dict.fromkeys(keys)
        }
        for gone in old.values():
            lib.kl_release(self._state, gone.pointer)
        self._keys = keys
        self._places = {key: n for n, key in enumerate(self._sources)}
        self._pointers = ffi.new(
            "struct kl_source *[]", [s.pointer for s in self._sources.values()]
        )


def raise_descriptor_limit() -> int:
    """Take all the descriptors that the process may have, and return how many that is."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _text(text: str) -> Any:
    return ffi.new("char[]", text.encode(errors="surrogateescape"))
