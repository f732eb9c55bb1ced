"""The most that one period of each kind of arithmetic can lose. docs/tolerances.md derives each line."""

from functools import reduce
from typing import NamedTuple

from ..arithmetic import Arithmetic, Clustered, Exact, FmaChain, Fused, Integer, OnesComplement, Pairwise, Staged
from ..errors import UnsupportedError
from ..formats import F32, FloatFormat, Format, Rounding


class Loss(NamedTuple):
    """|result - (c + products)| <= of_accumulator * |c| + of_products * (the products' sizes) + absolute.

    A product's size is its magnitude, or 2 to the exponent that it is aligned by if that is more.
    """

    of_accumulator: float = 0.0
    of_products: float = 0.0
    absolute: float = 0.0

    def then(self, later: "Loss") -> "Loss":
        """This step, and a later one that takes its result as the accumulator."""
        rate = later.of_accumulator
        return Loss(
            self.of_accumulator + rate * (1 + self.of_accumulator),
            max(self.of_products + rate * (1 + self.of_products), later.of_products),
            self.absolute * (1 + rate) + later.absolute,
        )


_EXACT_SUM = Loss()


def _share(rounding: Rounding) -> float:
    """Of one unit, how much a rounding can lose."""
    return 0.5 if rounding.startswith("nearest") else 1.0


def rounding_loss(fmt: FloatFormat, rounding: Rounding = "nearest_even", bits: int | None = None) -> Loss:
    """For rounding the accumulator alone, so it follows the step that adds the products."""
    gap = 2.0 ** -(bits or fmt.fraction_bits)
    return Loss(gap * _share(rounding), 0, gap * fmt.smallest_normal)


def _flush(fmt: FloatFormat, fate: str) -> Loss:
    return Loss(absolute=0.0 if fate == "keep" else fmt.smallest_normal)


def _chain(*losses: Loss) -> Loss:
    return reduce(Loss.then, losses)


def period_loss(unit: Arithmetic) -> Loss:
    model = unit.model
    match model:
        case Integer():
            return _EXACT_SUM
        case Exact():
            return _exact(unit, model)
        case FmaChain():
            return _EXACT_SUM.then(rounding_loss(unit.result))
        case Fused():
            return _fused(unit, model)
        case Staged():
            return _staged(unit, model)
        case Pairwise():
            return _pairwise(unit, model)
        case OnesComplement() | Clustered():
            return _dot(unit, model)
    raise UnsupportedError(f"No error bound has been derived for arithmetic of kind {type(model).__name__}.")


def narrowest_sum(unit: Arithmetic) -> Format:
    """Of the formats that sums pass through, the first to overflow."""
    partial = unit.model.formats(unit)[0] if isinstance(unit.model, Exact) and unit.model.partial_sum else unit.d
    return min(partial, unit.d, key=lambda fmt: fmt.max)


def _fused(unit: Arithmetic, model: Fused) -> Loss:
    fmt, steps = F32 if model.narrowing else unit.result, model.steps(unit.period)
    terms = len(steps[0]) // (model.exact_block or 1) + 1
    cut = terms * 2.0**-model.alignment_bits * _share(model.alignment_rounding)
    floors = [each.min_exponent for each in (fmt, unit.c) if isinstance(each, FloatFormat)]
    floor = 2.0 ** max(*floors, -300 if model.min_exponent is None else model.min_exponent)
    step = Loss(cut, cut, cut * floor).then(rounding_loss(fmt, model.rounding, model.result_bits))
    return _stepped(unit, model, step, fmt, fmt if model.c_joins == "last" else None)


def _exact(unit: Arithmetic, model: Exact) -> Loss:
    fmt, accumulator = model.formats(unit)
    step = _EXACT_SUM.then(rounding_loss(fmt, model.rounding))
    return _stepped(unit, model, step, fmt, accumulator if model.partial_sum else None)


def _stepped(
    unit: Arithmetic, model: Fused | Exact, step: Loss, fmt: FloatFormat, c_added_in: FloatFormat | None
) -> Loss:
    """A period's steps in `fmt`, then the addition of C if that comes last, then any narrowing."""
    flush = _flush(unit.result, model.accumulator_subnormals)
    loss = _chain(*[step.then(_flush(fmt, model.accumulator_subnormals))] * len(model.steps(unit.period)))
    if c_added_in:
        loss = _chain(loss._replace(of_accumulator=0.0), rounding_loss(c_added_in), flush)
    if model.narrowing:
        loss = _chain(loss, rounding_loss(unit.result, model.narrowing), flush)
    return flush.then(loss)


def _staged(unit: Arithmetic, model: Staged) -> Loss:
    cut, sum_cut = 2.0**-model.alignment_bits, 2.0**-model.sum_bits
    of_products = (unit.period + model.ways * (model.ways > 1) + 1) * cut + sum_cut
    of_products += 2.0**-model.c_reach if model.c_reach else 0
    # A C that sets the exponent fits in 23 bits below it.
    of_accumulator = sum_cut + cut * (model.alignment_bits < F32.fraction_bits)
    aligning = Loss(of_accumulator, of_products, (cut + sum_cut) * F32.smallest_normal)
    return _chain(aligning, rounding_loss(F32, "down", model.total_bits), rounding_loss(F32))


def _pairwise(unit: Arithmetic, model: Pairwise) -> Loss:
    operation = rounding_loss(F32).then(_flush(F32, model.accumulator_subnormals))
    path = _chain(*[operation] * (1 + (unit.period - 1).bit_length()))
    tree = Loss(0, path.of_accumulator, (2 * unit.period - 1) * operation.absolute * (1 + path.of_accumulator))
    return _chain(_flush(F32, model.input_subnormals), tree, operation)


def _dot(unit: Arithmetic, model: OnesComplement | Clustered) -> Loss:
    fmt = F32 if model.narrowing else unit.result
    cut, leading_cut = 2.0**-model.alignment_bits, 2.0**-model.leading_bits
    if isinstance(model, Clustered):
        terms, flush = unit.period // model.cluster + 1, Loss()
        of_products = (unit.period + terms) * cut
    else:
        terms, flush = unit.period + 1, _flush(F32, "flush")
        of_products = terms * max(cut, leading_cut)
    aligning = Loss(terms * leading_cut, of_products, terms * leading_cut * fmt.smallest_normal)
    loss = _chain(flush, aligning, flush, rounding_loss(fmt))
    return loss.then(rounding_loss(unit.result, model.narrowing)) if model.narrowing else loss
