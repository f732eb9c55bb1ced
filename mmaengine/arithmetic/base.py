"""What all kinds of arithmetic share."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from ..errors import SpecError
from ..numerics.codec import NO_EXPONENT, decode, encode, exponent_of
from ..numerics.formats import F32, F64, FloatFormat, Format, Rounding
from ..numerics.primitives import Values, add_exponents, to_odd, two_sum
from ..numerics.rounding import flush, round_to_precision
from ..support import round_up
from .lanes import ACCUMULATOR_WINDOW, CHECK_EVERY, DRIFT, Lanes, Term
from .loss import Loss
from .traits import Habit, Traits

_LONGEST_PERIOD = 128  # kernels unroll it, and hold its operands in fast memory

Group = Annotated[
    int, msgspec.Meta(ge=1, le=_LONGEST_PERIOD, description="Products in one step; at most the atom's K count")
]
Bits = Annotated[int, msgspec.Meta(ge=1, le=42, description="Bits kept below the exponent that terms are aligned to")]
NanCode = Annotated[int, msgspec.Meta(ge=0, description="The bits of a NaN result, in D's format")]
# flush keeps the sign. flush_f32_range takes only what is subnormal in f32 too, so it spares f16 and fp8.
Subnormals = Literal["keep", "flush", "flush_to_positive", "flush_f32_range"]
# Which number decides that a result is subnormal, and so flushed: the result itself, the exact value rounded as if
# exponents had no floor (x86), or the exact value (Arm).
Tininess = Literal["result", "unbounded", "exact"]


class Kind(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind", cache_hash=True):
    """A kind of arithmetic. Its fields are a model's parameters."""

    aligns: ClassVar[bool] = False  # whether it looks at its terms' exponents
    strays: ClassVar[bool] = False  # whether ordinary data now and then needs wide lanes, so blocks should be small
    tells_c_apart: ClassVar[bool] = False  # whether a C of another format makes the first step unlike the rest

    @property
    def windowed(self) -> bool:
        """Whether its narrow lanes need values within the windows."""
        return True

    def check(self, arithmetic: "Arithmetic") -> None:
        """Raise SpecError unless the formats and K fit this model."""
        raise NotImplementedError

    def period(self, k: int) -> int:
        """The fewest products after which nothing but the accumulator carries over."""
        raise NotImplementedError

    def has_narrow_lanes(self, arithmetic: "Arithmetic") -> bool:
        raise NotImplementedError

    def only_truncates(self) -> bool:
        """Whether on narrow lanes it gives the same bits when the processor rounds toward zero."""
        return False

    def chain_dtype(self, arithmetic: "Arithmetic") -> type[Any] | None:
        """What fused multiply-adds could align and add a period's products in, if on narrow lanes they can."""
        return None

    def has_plain_terms(self) -> bool:
        """Whether, within the windows, a term is just its value and its own format's exponent."""
        return self.windowed

    def value_dtype(self, arithmetic: "Arithmetic", narrow: bool) -> type[Any]:
        return np.float32 if narrow else np.float64

    def term(self, arithmetic: "Arithmetic", fmt: Any, value: Values) -> Term:
        raise NotImplementedError

    def fold(self, arithmetic: "Arithmetic", lanes: Lanes, a: Sequence[Term], b: Sequence[Term], c: Values) -> Values:
        """The accumulator after one period."""
        raise NotImplementedError

    def loss(self, arithmetic: "Arithmetic") -> Loss:
        """The most that one period can lose."""
        raise NotImplementedError

    def ignores_zeros(self, arithmetic: "Arithmetic") -> bool:
        """Whether a period of zero products is known to change its own results only as adding +0 does."""
        return False

    def traits(self, arithmetic: "Arithmetic") -> Traits:
        raise NotImplementedError

    def without(self, habit: Habit, group: int) -> "Kind":
        """The nearest model that lacks a habit. A longer accumulator is f32, and a plain step has `group` products."""
        return self

    def describe(self) -> str:
        raise NotImplementedError

    def having(self, **parameters: Any) -> "Kind":
        return msgspec.structs.replace(self, **parameters)


class FloatKind(Kind, frozen=True, kw_only=True):
    group: Group
    nan: NanCode
    input_subnormals: Subnormals

    def check(self, arithmetic: "Arithmetic") -> None:
        formats = (arithmetic.a, arithmetic.b, arithmetic.c, arithmetic.d)
        if not all(isinstance(fmt, FloatFormat) for fmt in formats):
            raise SpecError("float arithmetic needs float types; integer atoms take kind integer")
        self.check_formats(arithmetic)
        if not arithmetic.result.has_infinity or not arithmetic.result.signed:
            raise SpecError(f"a result must be able to overflow, so {arithmetic.d.name} needs a sign and IEEE specials")
        if arithmetic.k % self.period(arithmetic.k):
            raise SpecError(f"group {self.group} does not divide K = {arithmetic.k}")
        self.check_nan(arithmetic, self.nan)

    def check_formats(self, arithmetic: "Arithmetic") -> None:
        if F64 in (arithmetic.a, arithmetic.b, arithmetic.c, arithmetic.d):
            raise SpecError("f64 needs kind fma")
        if arithmetic.scale:
            raise SpecError("block scales need kind fused")

    def check_nan(self, arithmetic: "Arithmetic", code: int) -> None:
        if code >> arithmetic.d.bits or not np.isnan(
            decode(arithmetic.d, np.array([code], arithmetic.d.code_dtype))[0]
        ):
            raise SpecError(f"{code:#x} is not a NaN of {arithmetic.d.name}")

    def period(self, k: int) -> int:
        return min(self.group, k)

    def has_narrow_lanes(self, arithmetic: "Arithmetic") -> bool:
        if arithmetic.product_bits > 24:
            return False
        kept = max(1 - arithmetic.loss.of_accumulator, 0) ** (CHECK_EVERY / arithmetic.period)
        return kept >= 2.0**-DRIFT

    def term(self, arithmetic: "Arithmetic", fmt: FloatFormat, value: Values) -> Term:
        value = treat_subnormals(value, fmt, self.input_subnormals)
        return Term(value, exponent_of(value, fmt.min_exponent))

    def traits(self, arithmetic: "Arithmetic") -> Traits:
        common = Traits(arithmetic.d, min(self.group, arithmetic.k), flushes_inputs=self.input_subnormals != "keep")
        common = common._replace(flushes_sums=getattr(self, "accumulator_subnormals", "keep") != "keep")
        return common._replace(**self.own_traits(arithmetic))

    def own_traits(self, arithmetic: "Arithmetic") -> dict[str, Any]:
        return {}

    def without(self, habit: Habit, group: int) -> Kind:
        return self.having(**self.neutral_parameters(group).get(habit, {}))

    def neutral_parameters(self, group: int) -> dict[Habit, dict[str, Any]]:
        return {"flushed subnormal": {"input_subnormals": "keep"}, "group size": {"group": group}}

    def describe_specials(self, accumulator: Subnormals = "keep", tininess: Tininess = "result") -> str:
        fates = {
            "keep": "are kept",
            "flush": "become zero",
            "flush_to_positive": "become +0",
            "flush_f32_range": "become zero if they are below 2^-126",
        }
        judged = {
            "unbounded": ", judged after rounding with an unbounded exponent",
            "exact": ", judged before rounding",
        }
        when = "" if accumulator == "keep" else judged.get(tininess, "")
        return (
            f"Subnormal operands {fates[self.input_subnormals]}; subnormal accumulators {fates[accumulator]}{when}. "
            f"A NaN result is {self.nan:#x}."
        )


KEEPING = {"input_subnormals": "keep", "accumulator_subnormals": "keep"}
F32_NAN = 0x7FC00000


def treat_subnormals(values: Values, fmt: FloatFormat, fate: Subnormals) -> Values:
    if fate == "keep" or (fate == "flush_f32_range" and fmt.min_exponent > F32.min_exponent):
        return values
    return flush(values, fmt.smallest_normal, keep_sign=fate != "flush_to_positive")


def treat_accumulator(lanes: Lanes, values: Values, fmt: FloatFormat, fate: Subnormals) -> Values:
    """The same, at little cost on narrow lanes, whose windows keep sums far above float32's subnormals."""
    if lanes.narrow and fmt.min_exponent < lanes.lowest_exponent:
        return values + 0.0 if fate == "flush_to_positive" else values
    return treat_subnormals(
        values, F32 if fate == "flush_f32_range" and not lanes.narrow else fmt, fate
    )  # C may be f32


def round_and_flush(
    lanes: Lanes, exact: Values, fmt: FloatFormat, rounding: Rounding, fate: Subnormals, tininess: Tininess
) -> Values:
    """A float64, which is exact or else rounded to odd, as an accumulator of `fmt`."""
    result = lanes.round(exact, fmt, rounding, fmt.fraction_bits)
    floor = F32 if fate == "flush_f32_range" else fmt
    if fate != "keep" and tininess != "result" and not (lanes.narrow and floor.min_exponent < lanes.lowest_exponent):
        if tininess == "unbounded":
            exact = round_to_precision(exact, fmt.fraction_bits, floor.min_exponent - 1, rounding)
        result = np.where(abs(exact) < floor.smallest_normal, result * 0, result)
    return treat_accumulator(lanes, result, fmt, fate)


def exact_sum(x: Values, y: Values) -> Values:
    """x + y as a float64 that is rounded to odd, so that a later rounding is the only one."""
    return to_odd(*two_sum(x.astype(np.float64), y.astype(np.float64)))


def scaled(term: Term, scale: Term) -> Term:
    return Term(term.value * scale.value, np.maximum(term.exponent + scale.exponent, NO_EXPONENT))


def products(a: Sequence[Term], b: Sequence[Term]) -> list[Term]:
    return [Term(x.value * y.value, add_exponents(x.exponent, y.exponent)) for x, y in zip(a, b, strict=True)]


def add_in_clusters(
    lanes: Lanes, clusters: Sequence[Sequence[Term]], bits: int, rounding: Rounding, finest_unit: Values = None
) -> tuple[Values, Values]:
    """Align and add each cluster by itself, round the sums down to the coarsest unit, and add: (count, unit)."""
    units = [lanes.top_exponent(cluster) - bits for cluster in clusters]
    common = reduce(np.maximum, units if finest_unit is None else [*units, finest_unit])
    sums = []
    for cluster, unit in zip(clusters, units, strict=True):
        count = reduce(operator.add, lanes.align([term.value for term in cluster], unit, rounding))
        sums.append(count if unit is common else lanes.coarsen(count, unit, common))
    return reduce(operator.add, sums), common


@dataclass(frozen=True)
class Arithmetic:
    """A model with an atom's formats and K: all that decides the bits. Every backend that runs models calls this."""

    model: Kind
    a: Format
    b: Format
    c: Format
    d: Format
    k: int
    scale: FloatFormat | None = None
    scale_block: int | None = None

    def __post_init__(self) -> None:
        self.model.check(self)
        if math.lcm(self.model.period(self.k), self.scale_block or 1) > _LONGEST_PERIOD:
            raise SpecError(
                f"a step, a scale block, or an instruction whose steps interact has at most {_LONGEST_PERIOD} k"
            )

    def __hash__(self) -> int:
        return hash((self.model, self.a.name, self.b.name, self.k))

    @property
    def result(self) -> FloatFormat:
        """D's format, for the float kinds."""
        assert isinstance(self.d, FloatFormat)
        return self.d

    @cached_property
    def period(self) -> int:
        return self.k if self.c != self.d and self.model.tells_c_apart else self.model.period(self.k)

    @property
    def product_bits(self) -> int:
        """In the significands of its factors together, scales included."""
        factors = (self.a, self.b, self.scale, self.scale)
        return sum(fmt.fraction_bits + 1 for fmt in factors if isinstance(fmt, FloatFormat) and fmt.fraction_bits)

    @cached_property
    def has_narrow_lanes(self) -> bool:
        return self.model.has_narrow_lanes(self)

    @cached_property
    def loss(self) -> Loss:
        return self.model.loss(self)

    @cached_property
    def traits(self) -> Traits:
        return self.model.traits(self)

    @cached_property
    def accumulator_dtype(self) -> np.dtype[Any]:
        return decode(self.d, np.zeros(1, self.d.code_dtype)).dtype

    def padded(self, k: int) -> int:
        """K with the tail's zeros."""
        return round_up(k, self.k)

    def load(self, lanes: Lanes, fmt: Format, codes: Values, scale_codes: Values = None) -> Term:
        """Elements of A or B as terms, each with its scale multiplied in."""
        term = self.unscaled(lanes, fmt, codes)
        return scaled(term, self.scale_term(lanes, scale_codes)) if self.scale else term

    def unscaled(self, lanes: Lanes, fmt: Format, codes: Values) -> Term:
        value, exponent = self.model.term(self, fmt, decode(fmt, codes))
        return Term(value.astype(self.model.value_dtype(self, lanes.narrow)), exponent.astype(np.int16))

    def scale_term(self, lanes: Lanes, codes: Values) -> Term:
        assert self.scale
        scale = decode(self.scale, codes)
        exponent = exponent_of(scale, self.scale.min_exponent).astype(np.int16)
        return Term(scale.astype(self.model.value_dtype(self, lanes.narrow)), exponent)

    def start(self, c_codes: Values) -> Values:
        return decode(self.c, c_codes)

    def fold(self, lanes: Lanes, a: Sequence[Term], b: Sequence[Term], accumulator: Values) -> Values:
        """The accumulator after these terms, which make whole periods."""
        for at in range(0, len(a), self.period):
            accumulator = self.model.fold(self, lanes, a[at : at + self.period], b[at : at + self.period], accumulator)
        return accumulator

    def finish(self, accumulator: Values) -> Values:
        return encode(self.d, accumulator)

    def margin(self, accumulator: Values) -> Values:
        """Negative where narrow lanes may neither go on from this accumulator nor end with it."""
        ordinary = accumulator == accumulator
        if self.model.windowed:
            low, high = ACCUMULATOR_WINDOW
            ordinary = (accumulator == 0) | ((abs(accumulator) >= 2.0**low) & (abs(accumulator) < 2.0**high))
        return np.where(ordinary, np.int32(0), np.int32(-1))
