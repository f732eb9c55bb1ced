"""Where along K two sides part on one output, why, and the least input that shows it."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, count
from typing import Any

import numpy as np

from ..arithmetic import FloatKind
from ..arrays import Held
from ..backends.base import Array
from ..errors import MMAEngineError
from .causes import Cause, describe
from .problem import Problem, Side, differ, distance, multiply, values_of
from .suspects import SCHEDULE, Sides, culprits, evident_cause, gap
from .trace import draw, trace
from .words import literal, number

_ONE_BY_ONE = 512  # instructions; beyond them, a difference that closes again may be missed
_CHECKPOINTS = 8  # prefixes of K that are tried at each level of a search
_MOST_PAIRED = 32  # among up to this many terms, every pair is tried
_MOST_TRIES = 400  # for shrinking a long dot product


@dataclass(frozen=True)
class Example:
    """A dot product on which two sides differ."""

    dot: Problem
    sides: tuple[Side, ...]
    ks: tuple[int, ...]  # where its terms were in the user's K

    @property
    def inputs(self) -> dict[str, Array]:
        """The operands, as keywords for `gemm` or `explain`."""
        return {name: x.codes.view(x.dtype)[0] for name, x in self.dot.held.items()}

    @property
    def results(self) -> list[float]:
        return [values_of(side.result, _run(self.dot, side)).item() for side in self.sides]

    def table(self) -> list[str]:
        """The terms as each side aligns them, with the lost bits marked."""
        if not all(isinstance(side.atom.arithmetic.model, FloatKind) for side in self.sides):
            return []
        width = 64 if any(side.result.bits == 64 for side in self.sides) else 44
        return draw([(str(side), trace(self.dot, side, self.ks)) for side in self.sides], width)

    def program(self) -> list[str]:
        """Python that prints the two results."""
        names = [name for name in ("a", "b", "c", "scale_a", "scale_b") if name in self.dot.held]
        lines, converts = [f"{name} = {self._spelled(name)}" for name in names], False
        for side, result in zip(self.sides, self.results, strict=True):
            arguments = [f"{name}=" * (len(name) > 1) + self._argument(name, side) for name in names]
            converts |= any("convert" in argument for argument in arguments)
            arguments += [f"{key}={value!r}".replace("'", '"') for key, value in side.options.items()]
            lines.append(f"print(gemm({', '.join(arguments)}))  # {number(result, 9 + 8 * (side.result.bits > 32))}")
        return [f"from mmaengine import {'convert, ' * converts}gemm", *lines]

    def _spelled(self, name: str) -> str:
        def item(text: str) -> str:
            return f"[{text}]" if name[-1] == "b" else text

        runs: list[list[Any]] = []
        for text in map(literal, self.dot.given(name).ravel()):
            if runs and text == runs[-1][0]:
                runs[-1][1] += 1
            else:
                runs.append([text, 1])
        items = ", ".join(f"*[{item(x)}] * {n}" if n > 3 else ", ".join([item(x)] * n) for x, n in runs)
        return f"[{items}]" if name[-1] == "b" else f"[[{items}]]"

    def _argument(self, name: str, side: Side) -> str:
        """gemm refuses what is out of range, so that is converted on purpose."""
        fmt, values = side.atom.operands[name].format, self.dot.given(name)
        as_floats = Problem({name: Held(values.view(np.uint64), values.dtype, "numpy")}, ())
        try:
            as_floats.codes(side, name)
        except MMAEngineError:
            return f'convert({name}, "{fmt.name}"{", saturate=True" * (not getattr(fmt, "has_nan", False))})'
        return name


@dataclass(frozen=True)
class Divergence:
    first: range  # the k of the first instruction after which the two differ
    examined: range  # those, unless most of the difference arises in one later place
    causes: tuple[Cause, ...]
    whole: Example  # the examined terms, with the running sum as C
    minimal: Example


def _run(dot: Problem, side: Side) -> Array:
    return multiply(dot.job(side), side.parts(dot.k))


def _differs(dot: Problem, sides: Sides) -> bool:
    return bool(differ(_run(dot, sides[0]), sides[0].result, _run(dot, sides[1]), sides[1].result).item())


def find_divergence(dot: Problem, sides: Sides) -> Divergence:
    """For one output on which the sides differ."""
    width, block = math.lcm(*(side.atom.shape.k for side in sides)), sides[0].atom.scale_block
    windows = -(-dot.k // width)
    all_parts = [side.parts(dot.k) for side in sides]

    @cache
    def after(done: int) -> tuple[bool, Array, Array]:
        """Whether the sides differ if K ends there, and their values."""
        stop, codes = min(done * width, dot.k), []
        for side, parts in zip(sides, all_parts, strict=True):
            clipped = [slice(part.start, min(part.stop, stop)) for part in parts or () if part.start < stop]
            codes.append(multiply(dot.along_k(0, stop, block).job(side), clipped or None))
        first, second = (values_of(side.result, each).ravel()[0] for side, each in zip(sides, codes, strict=True))
        return bool(differ(codes[0], sides[0].result, codes[1], sides[1].result).item()), first, second

    def apart(done: int) -> float:
        return float(distance(*after(done)[1:])) if done else 0.0

    def jump(start: int, stop: int) -> float:
        return 0 if apart(start) == apart(stop) else apart(stop) - apart(start)

    first = next((at for at in range(min(windows, _ONE_BY_ONE)) if after(at + 1)[0]), None)
    if first is None:
        first = _search(windows, lambda start, stop: after(stop)[0])
    largest, examined = _search(windows, jump), first
    if apart(windows) == 0:  # the two differ only in the bits of a NaN or a zero
        examined = _search(windows, lambda start, stop: after(stop)[0] and apart(stop) == 0)
    elif jump(largest, largest + 1) >= max(apart(windows) / 2, 8 * apart(first + 1)) or apart(largest + 1) == np.inf:
        examined = largest
    spans = {at: range(at * width, min((at + 1) * width, dot.k)) for at in (examined, first)}
    plain = tuple(replace(side, promote_every=None, split_k=None) for side in sides)
    for ks in spans.values():
        for side in sorted(sides, key=lambda side: side.result.bits):  # so that both can hold its running sum
            whole = Example(_window(dot, side, ks), plain, tuple(ks))
            if _differs(whole.dot, plain):
                minimal, causes = _blame_arithmetic(whole)
                if all_parts[0] != all_parts[1]:
                    causes.append(describe(SCHEDULE, dot, sides))
                return Divergence(spans[first], ks, tuple(causes), whole, minimal)
    whole = next(x for x in _schedule_examples(dot, sides, spans[first], width) if _differs(x.dot, x.sides))
    minimal = _shrink(whole, lambda smaller: _differs(smaller, whole.sides))
    return Divergence(spans[first], spans[first], (describe(SCHEDULE, dot, sides),), whole, minimal)


def _search(windows: int, score: Callable[[int, int], float]) -> int:
    """Narrow down to one window by following the best-scoring stretch, the earliest of equals."""
    start, stop = 0, windows
    while stop - start > 1:
        stride = -(-(stop - start) // _CHECKPOINTS)
        stretches = [(at, min(at + stride, stop)) for at in range(start, stop, stride)]
        start, stop = max(stretches, key=lambda stretch: score(*stretch))
    return start


def _window(dot: Problem, side: Side, ks: range) -> Problem:
    """These k alone, starting from the accumulator with which `side` reaches them."""
    block, parts = side.atom.scale_block, side.parts(dot.k)
    start = 0 if parts is None else max(part.start for part in parts if part.start <= ks.start)
    dot = dot if parts is None else dot.having(c=None)
    window = dot.along_k(ks.start, ks.stop, block)
    if start == ks.start:
        return window
    running = values_of(side.result, multiply(dot.along_k(start, ks.start, block).job(side), None))
    return window.having(c=Held(running.view(np.uint64), running.dtype, "numpy"))


def _schedule_examples(dot: Problem, sides: Sides, first: range, width: int) -> Iterator[Example]:
    """Shorter and longer stretches that may show a schedule's effect, with each side's parts kept at their length."""
    lengths = [parts[0].stop if (parts := side.parts(dot.k)) else None for side in sides]
    fixed = tuple(
        replace(side, promote_every=length and side.atom.arithmetic.padded(length), split_k=None)
        for side, length in zip(sides, lengths, strict=True)
    )
    # Where only one side has parts, it adds an instruction's products to the sum so far, and the other feeds that in.
    for side in [side for side, length in zip(sides, lengths, strict=True) if length is None]:
        for start in range(first.start, dot.k, width)[:_MOST_PAIRED]:
            ks = range(start, min(start + width, dot.k))
            yield Example(_window(dot, side, ks), fixed, tuple(ks))
    yield Example(dot.along_k(0, first.stop, sides[0].atom.scale_block), fixed, tuple(range(first.stop)))
    yield Example(dot, tuple(sides), tuple(range(dot.k)))


def _blame_arithmetic(whole: Example) -> tuple[Example, list[Cause]]:
    """The causes, and the least input on which the first of them is at work."""
    sides = whole.sides
    chief, *others = culprits(whole.dot, sides)
    evident = evident_cause(whole.dot, sides)
    settled = not evident and gap(whole.dot, sides, others) > 4 * gap(whole.dot, sides, [chief, *others])

    def still_shows(dot: Problem) -> bool:
        if not _differs(dot, sides) or evident_cause(dot, sides) != evident:
            return False
        return bool(evident) or gap(dot, sides, others) > 4 * gap(dot, sides, [chief, *others]) or not settled

    minimal = _shrink(whole, still_shows)
    return minimal, [describe(chief, minimal.dot, sides), *(describe(name, whole.dot, sides) for name in others)]


def _shrink(example: Example, holds: Callable[[Problem], bool]) -> Example:
    """Few terms for which `holds` is true. They keep their values, so that users can find them in their data."""

    def only(kept: Iterable[int], with_c: bool) -> Problem:
        mask, a, b = np.isin(np.arange(example.dot.k), list(kept)), example.dot.held["a"], example.dot.held["b"]
        dot = example.dot.having(a=a._replace(codes=a.codes * mask), b=b._replace(codes=b.codes * mask[:, None]))
        return dot if with_c else dot.having(c=None)

    live = np.flatnonzero(example.dot.held["a"].codes.ravel() | example.dot.held["b"].codes.ravel()).tolist()
    kept = next((terms for terms in _few_of(live) if holds(only(terms, True))), live)
    size, tries = len(kept), count()
    while size and next(tries) < _MOST_TRIES:
        smaller = (kept[:at] + kept[at + size :] for at in range(0, len(kept), size))
        found = next((terms for terms in smaller if next(tries) < _MOST_TRIES and holds(only(terms, True))), None)
        kept, size = (kept, size // 2) if found is None else (found, size)
    return _closed_up(replace(example, dot=only(kept, not holds(only(kept, False)))), kept or [0], holds)


def _few_of(live: list[int]) -> Iterator[list[int]]:
    """Dropping terms one by one soon gets stuck, since every term moves the roundings. Small sets are tried first."""
    if len(live) <= _MOST_PAIRED:
        return (list(terms) for size in range(3) for terms in combinations(live, size))
    rng = random.Random(0)
    # The sides part among the last terms, so each set has one of those.
    counts = [each for each in (1, 2, 3, 4) for _ in range(_MOST_TRIES // 4)]
    return (sorted({*rng.sample(live, each), rng.choice(live[-_MOST_PAIRED:])}) for each in counts)


def _closed_up(example: Example, kept: list[int], holds: Callable[[Problem], bool]) -> Example:
    """Without the zeros, as far as every term stays in the same company."""
    dot, block = example.dot, example.sides[0].atom.scale_block
    leading = list(range(kept[-1] + 1))
    for ks in [leading] if block else [kept, leading[kept[0] :], leading]:
        a, b = dot.held["a"], dot.held["b"]
        shorter = dot.along_k(0, len(ks), block).having(
            a=a._replace(codes=a.codes[..., ks]), b=b._replace(codes=b.codes[:, ks])
        )
        closed = Example(shorter, example.sides, tuple(example.ks[at] for at in ks))
        if holds(shorter) and closed.table() == example.table():
            return closed
    return example
