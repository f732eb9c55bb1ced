"""A dot product on which sides differ, and the least one that still shows it."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, count

import numpy as np

from ...api import as_codes, held_values
from ...arithmetic.base import FloatKind
from ...errors import MMAEngineError
from ...runtime import Array
from ...samples.printing import Call, program, spell_array
from ...support import literal, number, round_up
from ..problem import Problem, Side
from .trace import draw, trace

MOST_PAIRED = 32  # among up to this many terms, every pair is tried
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
        return [self.dot.values(side).item() for side in self.sides]

    def table(self) -> list[str]:
        """The terms as each side aligns them, with the lost bits marked."""
        if not all(side.is_simple and isinstance(side.atom.arithmetic.model, FloatKind) for side in self.sides):
            return []
        width = 64 if any(side.result.bits == 64 for side in self.sides) else 44
        return draw([(str(side), trace(self.dot, side, self.ks)) for side in self.sides], width)

    def program(self) -> list[str]:
        """Python that prints the two results."""
        calls = [
            Call(side.options, dict(self._conversions(side)), number(result, 17 if side.result.bits > 32 else 9))
            for side, result in zip(self.sides, self.results, strict=True)
        ]
        arrays = {name: spell_array(self.dot.given(name)[0], literal) for name in self.dot.held}
        if "index" in arrays:
            arrays["index"] = spell_array(self.inputs["index"], str)
        return program(arrays, calls)

    def _conversions(self, side: Side) -> Iterator[tuple[str, str]]:
        """gemm refuses what is out of range, so that is converted on purpose."""
        for name in self.dot.held:
            fmt = side.kernel.operands[name].format
            try:
                as_codes(held_values(self.dot.given(name)), fmt, name, side.schedule.rounding_of(name))
            except MMAEngineError:
                saturate = "" if getattr(fmt, "has_nan", False) else ", saturate=True"
                yield name, f'convert({name}, "{fmt.name}"{saturate})'


def only_terms(dot: Problem, kept: Iterable[int]) -> Problem:
    """With zeros at the other k."""
    mask, a, b = np.isin(np.arange(dot.k), list(kept)), dot.held["a"], dot.held["b"]
    return dot.having(a=a._replace(codes=a.codes * mask[dot.ks]), b=b._replace(codes=b.codes * mask[:, None]))


def shrink(example: Example, holds: Callable[[Problem], bool]) -> Example:
    """Few terms for which `holds` is true. They keep their values, so that users can find them in their data."""

    def only(kept: Iterable[int], with_c: bool) -> Problem:
        dot = only_terms(example.dot, kept)
        return dot if with_c else dot.having(c=None)

    pairs = example.dot.dense.held
    live = example.dot.ks[pairs["a"].codes.ravel() | pairs["b"].codes.ravel() != 0].tolist()
    kept = next((terms for terms in _few_of(live) if holds(only(terms, True))), live)
    size, tries = len(kept), count()
    while size and next(tries) < _MOST_TRIES:
        smaller = (kept[:at] + kept[at + size :] for at in range(0, len(kept), size))
        found = next((terms for terms in smaller if next(tries) < _MOST_TRIES and holds(only(terms, True))), None)
        kept, size = (kept, size // 2) if found is None else (found, size)
    return _closed_up(replace(example, dot=only(kept, not holds(only(kept, False)))), kept or [0], holds)


def _few_of(live: list[int]) -> Iterator[list[int]]:
    """Dropping terms one by one soon gets stuck, since every term moves the roundings. Small sets are tried first."""
    if len(live) <= MOST_PAIRED:
        return (list(terms) for size in range(3) for terms in combinations(live, size))
    rng = random.Random(0)
    # The sides part among the last terms, so each set has one of those.
    counts = [each for each in (1, 2, 3, 4) for _ in range(_MOST_TRIES // 4)]
    return (sorted({*rng.sample(live, each), rng.choice(live[-MOST_PAIRED:])}) for each in counts)


def _closed_up(example: Example, kept: list[int], holds: Callable[[Problem], bool]) -> Example:
    """Without the zeros, as far as every term stays in the same company."""
    dot, block = example.dot, example.sides[0].kernel.scale_block
    group = dot.atom.sparse_group or 1
    groups = np.arange(round_up(kept[-1] + 1, group)) // group
    in_use, from_first, leading = (
        np.flatnonzero(x).tolist()
        for x in (np.isin(groups, np.r_[kept] // group), groups >= kept[0] // group, groups >= 0)
    )
    for ks in [leading] if block else [in_use, from_first, leading]:
        shorter = dot.take(k=ks)
        closed = Example(shorter, example.sides, tuple(example.ks[at] for at in ks))
        if holds(shorter) and closed.table() == example.table():
            return closed
    return example
