"""Go's durations and times."""

import re
from datetime import UTC, datetime

from koordlet.api.errors import InputError, quote

_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)(ms|s|m|h)")
_LONGEST = 40  # characters; Go's longest duration, 292 years to the nanosecond, has 24
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> float:
    """Parse a duration such as "1m30s", or a plain number, into seconds."""
    if len(text) > _LONGEST:
        raise InputError(f"expected a duration of at most {_LONGEST} characters, got {quote(text)}")
    with_unit = text if text[-1:].isalpha() else f"{text}s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(with_unit))
    if _PART.sub("", with_unit) or not seconds:
        raise InputError(f'expected a duration above zero, such as "10s", got {quote(text)}')
    return seconds


def parse_delay(text: str) -> float:
    """Parse a duration that may be zero."""
    return 0 if re.fullmatch("0|(0(ms|s|m|h))+", text) else parse_duration(text)


def format_duration(seconds: float) -> str:
    """Format a duration as Go does, rounded to the second."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60}m{rest}s"
    return f"{minutes}m{rest}s" if minutes else f"{rest}s"


class Seconds(float):
    @classmethod
    def parse(cls, value: object) -> float:
        return parse_duration(str(value).strip())


class Delay(float):
    @classmethod
    def parse(cls, value: object) -> float:
        return parse_delay(str(value).strip())


class Instant(float):
    """Seconds since the epoch, from a time as Kubernetes writes it."""

    @classmethod
    def parse(cls, value: object) -> float:
        try:
            moment = datetime.fromisoformat(str(value).strip())
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            example = "2030-01-31T12:00:00Z"
            raise InputError(f'expected a time such as "{example}", got {quote(value)}') from None
