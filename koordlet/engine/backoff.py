"""Remember writes that the kernel refused, so that they are neither hammered nor logged again."""

from dataclasses import dataclass

_FIRST_DELAY_S = 1
_LONGEST_DELAY_S = 300


@dataclass(frozen=True, slots=True)
class Failure:
    text: str  # what could not be written
    cause: str
    delay_s: float
    retry_at: float

    def holds_back(self, text: str, now: float) -> bool:
        return text == self.text and now < self.retry_at


def after_failure(last: Failure | None, text: str, cause: str, now: float) -> Failure:
    delay_s = min(last.delay_s * 2, _LONGEST_DELAY_S) if last else _FIRST_DELAY_S
    return Failure(text, cause, delay_s, now + delay_s)
