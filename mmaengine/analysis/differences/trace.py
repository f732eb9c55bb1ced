"""One dot product, watched as a model computes it, and drawn with its terms lined up."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...api import run
from ...arithmetic import Arithmetic, Lanes, Term
from ...isa import FACTORS, ROLES
from ...numerics import ROUNDS, FloatFormat, Rounding, decode, floor_log2
from ...runtime import Array, terms_of
from ...support import columns, number, round_up
from ..problem import Problem, Side

Exact = Fraction | float  # a float only for an infinity or NaN
_MOST_ROWS = 100
_EVERYTHING = 4096  # the cut of a term that is lost whole


class Row(NamedTuple):
    """A value on its way through a step. Its bits below 2^cut are lost."""

    label: str
    value: Exact
    cut: int | None = None
    rounding: Rounding | None = None
    stage: str = ""  # "align", "coarsen" or "round", where the model did one of those
    kept: Exact = Fraction(0)
    note: str = ""

    @property
    def loses(self) -> bool:
        return self.cut is not None and isinstance(self.value, Fraction) and self.value != self.kept


def _exact(value: Array) -> Exact:
    plain = float(np.ravel(value)[0])
    return Fraction(plain) if math.isfinite(plain) else plain


def _last_place(value: Exact, bits: int, min_exponent: int) -> int:
    return max(floor_log2(value), min_exponent) - bits


class _Watcher(Lanes):
    def __init__(self) -> None:
        self.rows: list[Row] = []

    def align(self, values: Sequence[Array], unit: Array, rounding: Rounding) -> list[Array]:
        counts, cut = super().align(values, unit, rounding), int(np.ravel(unit)[0])
        for value, count in zip(values, counts, strict=True):
            self.rows.append(Row("", _exact(value), cut, rounding, "align", _exact(np.ldexp(count, cut))))
        return counts

    def coarsen(self, count: Array, unit: Array, coarser_unit: Array) -> Array:
        kept = super().coarsen(count, unit, coarser_unit)
        before, after = _exact(np.ldexp(count, unit)), _exact(np.ldexp(kept, coarser_unit))
        self.rows.append(Row("partial sum", before, int(np.ravel(coarser_unit)[0]), "down", "coarsen", after))
        return kept

    def floor_below_leading_bit(self, value: Array, bits: int, min_exponent: int) -> Array:
        kept, before = super().floor_below_leading_bit(value, bits, min_exponent), _exact(value)
        self.rows.append(Row("sum", before, _last_place(before, bits, min_exponent), "down", "coarsen", _exact(kept)))
        return kept

    def round(self, value: Array, fmt: FloatFormat, rounding: Rounding, fraction_bits: int) -> Array:
        kept, before = super().round(value, fmt, rounding, fraction_bits), _exact(value)
        cut = _last_place(before, fraction_bits, fmt.min_exponent)
        self.rows.append(Row("sum", before, cut, rounding, "round", _exact(kept)))
        return kept


def trace(dot: Problem, side: Side, ks: Sequence[int]) -> list[Row]:
    """The rows of every step that matters. `ks` says what to call each of the dot product's k."""
    job, arithmetic = dot.job(side), side.atom.arithmetic
    length, parts, span = round_up(dot.k, side.atom.shape.k), side.parts(dot.k), ROLES["a"].k_per_element(side.atom)
    ks = np.r_[ks][dot.ks].tolist()
    terms, rows = [terms_of(job.padded(k=length), role, Lanes()) for role in FACTORS], []
    with np.errstate(all="ignore"):
        factors = [dot.factor(job, "a").ravel(), dot.factor(job, "b").ravel()[dot.ks]]
        products = {}
        for at in np.flatnonzero((factors[0] * factors[1] != 0) | (factors[0] != 0) & (factors[1] != 0)).tolist():
            given, seen = [_exact(x[at]) for x in factors], [_exact(x[at].value) for x in terms]
            changes = [
                f"{role} is taken as {number(float(y))}"
                for role, x, y in zip("ab", given, seen, strict=True)
                if x != y and x == x
            ]
            row = Row(f"k={ks[at]}", seen[0] * seen[1], note=", ".join(changes))
            products[at] = row if row.value else row._replace(value=given[0] * given[1], cut=_EVERYTHING)
        zero = arithmetic.start(np.zeros(1, arithmetic.c.code_dtype))
        c = zero if job.c is None else arithmetic.start(job.c.ravel())
        if not parts:
            return _chain(arithmetic, terms, products, slice(0, length // span), c) or [Row("result", _exact(c))]
    for part in parts:
        if steps := _chain(arithmetic, terms, products, slice(part.start // span, part.stop // span), zero):
            total = run(job.take(k=slice(0, part.stop)), "cpu", side.schedule.fixed(side.atom, dot.k))
            rows += [
                *steps,
                Row("total", _exact(decode(side.result, total)), note="this part, begun from zero, is added"),
            ]
    return rows


@np.errstate(all="ignore")
def _chain(
    arithmetic: Arithmetic, terms: list[list[Term]], products: dict[int, Row], part: slice, c: Array
) -> list[Row]:
    rows: list[Row] = []
    for start in range(part.start, arithmetic.padded(part.stop), arithmetic.period):
        watcher, ks, before = _Watcher(), slice(start, start + arithmetic.period), _exact(c)
        inputs = [products[at] for at in range(ks.start, ks.stop) if at in products]
        if not inputs and not before:
            continue
        c = arithmetic.fold(watcher, terms[0][ks], terms[1][ks], c)
        after = _exact(c)
        if inputs or (not rows and after != before):
            inputs += [Row("carried" if rows else "C", before)] if before != 0 else []
            rows += _step(arithmetic, inputs, watcher.rows, after)
        elif after != before and before == before:  # some adders err even on zeros
            rows = [*rows[: -1 if rows[-1].note else None], Row("result", after, note="after further steps of zeros")]
    return rows


def _step(arithmetic: Arithmetic, inputs: list[Row], seen: list[Row], result: Exact) -> list[Row]:
    """Name what the watcher saw after the inputs that it came from."""
    rows: list[Row] = []
    total: Exact | None = None  # of what was aligned since the last rounding
    for row in seen:
        if row.stage == "align" and row.value:
            waiting = [each for each in inputs if each.cut is None]
            known = [each for each in waiting if str(each.value) == str(row.value)]
            if not known and isinstance(row.value, float):
                rows.append(Row("product", row.value, note="too large"))
                continue
            row = row._replace(label="carried" if rows and rows[-1].label == "result" else "partial sum")
            if known:
                inputs = [each for each in inputs if each is not known[0]]
                row = row._replace(label=known[0].label, note=known[0].note)
            total = (total or 0) + row.kept
            rows.append(row)
        elif row.stage == "coarsen" and row.loses:
            total = (total or 0) + row.kept - row.value
            rows.append(row)
        elif row.stage == "round" and (row.value or total is not None or inputs):
            if isinstance(total, Fraction) and isinstance(row.value, Fraction) and total != row.value:
                rows.append(Row("adder", row.value - total, note="the adder's own error"))
            if (
                rows
                and not arithmetic.model.aligns
                and (len(rows) < 2 or not rows[-2].loses or rows[-1].value == row.value)
            ):
                rows.pop()  # a kind that rounds after each operation would show every exact one
            rows += ([row] if row.loses else []) + [Row("result", row.kept)]
            total = None
    if not seen:
        exact = sum((each.value for each in inputs if each.cut is None), Fraction(0))
        cut = _last_place(exact, arithmetic.result.fraction_bits, arithmetic.result.min_exponent)
        rows += [Row("exact sum", exact, cut, kept=result)] if str(exact) != str(result) else []
    if not rows or str(rows[-1].value) != str(result):
        rows.append(Row("result", result))
    return inputs + rows


def draw(traces: Sequence[tuple[str, list[Row]]], width: int) -> list[str]:
    """Each side's rows in binary, with the same weight in each column, and x for a 1 that is lost."""
    values = [row.value for _, rows in traces for row in rows if isinstance(row.value, Fraction) and row.value]
    if not values:
        return []
    top = max(map(floor_log2, values))
    bottom = max(min(floor_log2(Fraction(v.numerator & -v.numerator, v.denominator)) for v in values), top - width + 1)
    ruler = f" 2^{top}"
    ruler += f" 2^{bottom}".rjust(top - bottom + 2 - len(ruler)) * (top - bottom > 12)
    table: list[tuple[str, ...]] = []
    for label, rows in traces:
        # A long label must not widen the first column.
        table += [(label, "", ruler, "")] if len(label) <= 22 else [(label,), ("", "", ruler, "")]
        hidden = [Row("...", Fraction(0), note=f"{len(rows) - _MOST_ROWS} more rows")]
        for row in rows if len(rows) <= _MOST_ROWS + 1 else rows[: _MOST_ROWS - 4] + hidden + rows[-4:]:
            notes = [row.note, f"rounded {ROUNDS[row.rounding]}" if row.rounding and row.loses else ""]
            shown = "" if row.label == "..." else "huge" if floor_log2(row.value) > 1023 else f"{float(row.value):.9g}"
            table.append((f"  {row.label}", shown, _binary(row, top, bottom), "; ".join(filter(None, notes))))
    return columns(table)


def _binary(row: Row, top: int, bottom: int) -> str:
    if not isinstance(row.value, Fraction) or not row.value:
        return ""
    whole, beyond = divmod(abs(row.value), Fraction(2) ** bottom)
    digits = format(whole, f"0{top - bottom + 1}b")
    digits = digits if beyond else digits.rstrip("0")
    blank = min(len(digits) - len(digits.lstrip("0")), len(digits))
    kept = len(digits) if row.cut is None or not row.loses else max(top - row.cut + 1, blank)
    text = " " * blank + digits[blank:kept] + digits[kept:].translate(str.maketrans("01", ".x"))
    return ("-" if row.value < 0 else "+") + text + (">x" if row.loses else ">") * bool(beyond)
