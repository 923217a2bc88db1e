"""What benchmarks share: figures with targets, and a fair way to compare two sides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

T = TypeVar("T")

_WARM_UP_ROUNDS = 5


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    """The target. A figure without one is there to explain the others."""
    detail: str = ""

    @property
    def is_miss(self) -> bool:
        return self.at_most is not None and self.value > self.at_most

    def __str__(self) -> str:
        target = verdict = ""
        if self.at_most is not None:
            target = f"at most {self.at_most:g} {self.unit}"
            verdict = "MISSED" if self.is_miss else "ok"
        value = f"{self.value:6.2f} {self.unit:2}"
        return f"{self.name:44}{value}  {target:14} {verdict:6}  {self.detail}".rstrip()


def ratio(
    name: str,
    samples: Iterable[float],
    baseline: Iterable[float],
    unit: str,
    at_most: float | None = None,
) -> Figure:
    """Of the medians, which a few interruptions by other processes do not move."""
    top, bottom = median(samples), median(baseline)
    return Figure(name, top / bottom, "x", at_most, f"{top:.4g} against {bottom:.4g} {unit}")


def interleave(
    first: Callable[[], T], second: Callable[[], T], rounds: int
) -> tuple[list[T], list[T]]:
    """Samples each side once a round, taking turns to lead, so both meet the same noise."""
    firsts: list[T] = []
    seconds: list[T] = []
    turns = [(first, firsts), (second, seconds)]
    for _ in range(_WARM_UP_ROUNDS + rounds):
        for sample, samples in turns:
            samples.append(sample())
        turns.reverse()
    return firsts[_WARM_UP_ROUNDS:], seconds[_WARM_UP_ROUNDS:]


def require(condition: object, otherwise: str) -> None:
    """A figure means nothing unless the work that was timed was really done."""
    if not condition:
        raise RuntimeError(otherwise)
