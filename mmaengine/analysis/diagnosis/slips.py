"""Mistakes in a kernel that leave a recognisable mark on its result."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ...runtime import Array
from ...spec.catalog import get_format
from ...support import listed, slices
from ..problem import Inputs, distance
from .noise import rms

_TILES = (2, 4, 8, 16, 32, 64, 128)
_MOST_LINES = 2048  # for matching rows with rows
_ROWS_AT_ONCE = 32
_MOST_LEFT = 0.25  # of the error, how much a mistake may leave unexplained
_NARROW_TYPES = ("tf32", "f16", "bf16", "e4m3", "e5m2", "e2m1")

Guess = tuple[str, Array]  # a mistake, and the result that it gives


def recognise(
    actual: Array, expected: Array, tolerance: Array, taken: Inputs, given: Inputs
) -> tuple[str | None, list[str]]:
    """The mistake, if it is a known one, and remarks on where `actual` strays. All arrays are float64 matrices."""

    a, b, c = taken
    wrong = distance(actual, expected) > tolerance
    error = rms(distance(actual, expected))

    def unexplained(x: Array, y: Array, room: Array) -> float:
        """Infinite unless x is y in every output, and far more nearly so than the result is right."""
        if any((abs(x[some] - y[some]) > room[some]).any() for some in slices(len(x), _ROWS_AT_ONCE)):
            return np.inf  # which the first few rows show of most guesses
        apart = distance(x, y)
        left = rms(apart)
        return left if (apart <= room).all() and left <= _MOST_LEFT * min(error, rms(x)) else np.inf

    with np.errstate(all="ignore"):
        for name, restored in _misplacements(actual, wrong) if wrong.any() else ():
            if unexplained(restored, expected, tolerance) < np.inf:
                return f"Layout slip: {name}.", []
        # Another sum's error is not bounded by this one's tolerance, but it is of about that size.
        loose = 2 * np.maximum(tolerance, np.median(tolerance)) + abs(actual) * _precision(actual)
        guesses = chain(
            _scaled(actual, expected),
            _miscalculations(expected, a, b, c),
            _missing_tiles(actual, expected, a, b),
            ((f"A and B were rounded to {name}", given.cast_result(get_format(name))) for name in _NARROW_TYPES),
            _lines_swapped(actual, expected, wrong),
        )
        # A mistake may be made in some blocks only.
        block = np.outer(wrong.any(1), wrong.any(0)) if wrong.any() else ~wrong

        def wholly_or_partly(result: Array) -> list[Array]:
            return [result] if block.all() else [result, np.where(block, result, expected)]

        scores = [
            (min(unexplained(actual, x, loose) for x in wholly_or_partly(result)), name)
            for name, result in (guesses if block.sum() > 3 else ())
        ]
        left, name = min(scores, key=lambda score: score[0], default=(np.inf, ""))
        if left < np.inf:
            return f"{name}.", _region(wrong)
        return _shuffled(actual, expected, tolerance, wrong) if wrong.any() else None, _region(wrong, actual)


def _precision(values: Array) -> float:
    """The relative size of the last bit that any of the values uses."""
    used = int(np.bitwise_or.reduce(values[np.isfinite(values)].view(np.uint64))) | 1 << 45
    return (used & -used) * 2.0**-53


def _tiled(x: Array, rows: int, columns: int) -> Array:
    return x.reshape(len(x) // rows, rows, -1, columns).swapaxes(1, 2)


def _untiled(tiles: Array) -> Array:
    return tiles.swapaxes(1, 2).reshape(tiles.shape[0] * tiles.shape[2], -1)


def _transpositions(x: Array) -> Iterator[tuple[str, Array]]:
    m, n = x.shape
    if m == n:
        yield "is transposed", x.T
    for size in _TILES:
        if not (m % size or n % size) and (size, size) != (m, n):
            yield f"has each {size}x{size} tile transposed", _untiled(_tiled(x, size, size).swapaxes(2, 3))


def _misplacements(actual: Array, wrong: Array) -> Iterator[tuple[str, Array]]:
    """Each way to put the values back."""
    m, n = actual.shape
    for how, restored in _transpositions(actual):
        yield f"the result {how}", restored
    yield "the result is transposed: it was stored column by column", actual.reshape(n, m).T
    yield "the result is transposed: it was stored row by row, and read column by column", actual.T.reshape(m, n)
    for rows, columns in ((rows, columns) for rows in _TILES for columns in _TILES if not (m % rows or n % columns)):
        tiles, faulty = _tiled(actual, rows, columns), _tiled(wrong, rows, columns).any((2, 3))
        if rows == columns and m == n != rows:
            yield f"the {rows}x{rows} tiles are right, but in transposed places", _untiled(tiles.swapaxes(0, 1))
        if max(rows, columns) <= 2 * min(rows, columns):
            turned = tiles.reshape(*faulty.shape, columns, rows).swapaxes(2, 3)
            row, column = np.argwhere(faulty)[0] * (rows, columns)
            many = f"{faulty.sum()} of the {rows}x{columns} tiles are transposed, the first at [{row}, {column}]"
            name = many if faulty.sum() > 1 else f"the {rows}x{columns} tile at [{row}, {column}] is transposed"
            yield name, _untiled(np.where(faulty[..., None, None], turned, tiles))


def _miscalculations(expected: Array, a: Array, b: Array, c: Array) -> Iterator[Guess]:
    k = len(b)

    def changed(left: Array, right: Array) -> Array:
        return expected + (left @ right - product)

    def without(ks: slice) -> Array:
        return expected - a[:, ks] @ b[ks]

    product = a @ b
    is_finite = np.isfinite(product).all()
    if c.any():
        yield "C was not added", expected - c
        yield "C was added twice", expected + c
    for count in sorted({1, 2, *_TILES, *(k % tile for tile in _TILES)} & set(range(1, k))):
        yield f"The last {f'{count} k are' if count > 1 else 'k is'} missing from the sum", without(slice(-count, k))
        yield f"The first {f'{count} k are' if count > 1 else 'k is'} missing from the sum", without(slice(count))
        overwritten = expected - (product - a[:, -count:] @ b[-count:]) if is_finite else without(slice(-count))
        yield f"Only the last {count} k are in the sum: the accumulator is overwritten", overwritten
    if not k:
        return
    for how, turned in _transpositions(a):
        yield f"Layout slip: A {how}", changed(turned, b)
    for how, turned in _transpositions(b):
        yield f"Layout slip: B {how}", changed(a, turned)
    yield "Layout slip: A's memory is read transposed", changed(a.reshape(k, -1).T, b)
    yield "Layout slip: A's memory is read transposed", changed(a.T.reshape(a.shape), b)
    yield "Layout slip: B's memory is read transposed", changed(a, b.reshape(-1, k).T)
    yield "Layout slip: B's memory is read transposed", changed(a, b.T.reshape(b.shape))
    if len(a) == k == b.shape[1]:
        yield "The operands are swapped: this is B @ A", changed(b, a)


def _missing_tiles(actual: Array, expected: Array, a: Array, b: Array) -> Iterator[Guess]:
    """For each size, the tile of K whose products are most like what the result lacks."""
    lack = np.nan_to_num(expected - actual)
    gains = 2 * ((a.T @ lack) * b).sum(1) - np.square(a).sum(0) * np.square(b).sum(1)
    for size in (size for size in (*_TILES, 256) if size < len(b)):
        start = size * int(np.add.reduceat(gains, np.arange(0, len(b), size)).argmax())
        ks = slice(start, min(start + size, len(b)))
        if start > 0 and ks.stop < len(b):
            yield f"k = {start}..{ks.stop - 1} are missing from the sum", expected - a[:, ks] @ b[ks]


def _lines_swapped(actual: Array, expected: Array, wrong: Array) -> Iterator[Guess]:
    for noun, axis, x, y in (("row", 0, actual, expected), ("column", 1, actual.T, expected.T)):
        if len(x) <= _MOST_LINES and x.shape[1] > 1:
            source = np.where(wrong.any(1 - axis), ((y * y).sum(1) - 2 * x @ y.T).argmin(1), np.arange(len(x)))
            misplaced = np.flatnonzero(source != np.arange(len(x)))
            if len(misplaced):
                moves = [f"{noun} {at} holds {noun} {source[at]}" for at in misplaced[:4]]
                more = [f"{len(misplaced) - 4} more are misplaced"] if len(misplaced) > 4 else []
                name = f"Layout slip: the {noun}s are right, but in the wrong order: {listed(moves + more)}"
                yield name, expected.take(source, axis)


def _scaled(actual: Array, expected: Array) -> Iterator[Guess]:
    usable = np.isfinite(actual) & (abs(expected) > rms(expected) / 2)
    measured = np.median(actual[usable] / expected[usable]) if usable.any() else 0
    if 1e-30 < abs(measured) < np.inf and abs(measured - 1) > 0.02:
        scatter = rms(actual[usable] / expected[usable] - measured)
        # The plainest number that the measurement allows.
        plain = [
            np.sign(measured) * 2 ** np.round(np.log2(abs(measured))),
            *(float(f"{measured:.{x}g}") for x in range(1, 8)),
        ]
        factor = next((each for each in plain if abs(each - measured) <= 4 * scatter), measured)
        fnuz = ". Reading OCP fp8 bytes as FNUZ, or the reverse, does that" if factor in (0.25, 4) else ""
        name = "The result is negated" if factor == -1 else f"The result is {factor:g} times what it should be{fnuz}"
        yield name, expected * factor


def _shuffled(actual: Array, expected: Array, tolerance: Array, wrong: Array) -> str | None:
    places = np.argwhere(wrong)
    found, wanted = np.argsort(actual[wrong]), np.argsort(expected[wrong])
    gaps = abs(actual[wrong][found] - expected[wrong][wanted])
    if not gaps.max() <= min(tolerance[wrong].max(), np.median(abs(actual - expected)[wrong]) / 16):
        return None
    # The largest values lie furthest apart, so their pairing is the surest.
    moves = [
        f"{places[x].tolist()} belongs at {places[y].tolist()}" for x, y in zip(found[-3:], wanted[-3:], strict=True)
    ]
    return f"Layout slip: the values are right, but in the wrong places: {listed(moves)}."


def _region(wrong: Array, actual: Array = None) -> list[str]:
    if not wrong.any():
        return []
    spans = []
    for noun, lines in (("row", wrong.any(1)), ("column", wrong.any(0))):
        at = np.flatnonzero(lines)
        if len(at) == at[-1] - at[0] + 1 < len(lines) and wrong.sum() > 1:
            spans.append(f"{noun}s {at[0]}..{at[-1]}" if len(at) > 1 else f"{noun} {at[0]}")
    unwritten = actual is not None and not actual[wrong].any()
    where = [f"All the wrong outputs are in {listed(spans)}."] if spans else []
    return where + (["The wrong outputs are all zero: perhaps they were never written."] if unwritten else [])
