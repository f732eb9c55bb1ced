"""A kernel's arithmetic between its products. Each step is a cast: one text for NumPy, the CPU and the GPU."""

from collections.abc import Callable
from functools import cache, lru_cache, reduce, wraps
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic.lanes import fold_pairs
from ...numerics import F32, Cast, FloatFormat, Store, Values, decode, encode
from ...numerics.casts import CkToBf16
from ...numerics.libdevice import exp, fma, log
from ...numerics.special import canonical
from ...spec.attention_records import WARP_KEYS, SoftmaxRecord
from ...spec.special_unit import special_unit
from ...support import slices

LOG2_E, LN_2 = np.float32(np.log2(np.e)), np.float32(np.log(2))
LANES = 4  # the threads that share a row; each holds two neighbours of every eight keys


def _step(method: Callable[..., Values]) -> Cast:
    """As a cast, for which no element is bad."""

    @wraps(method)
    def cast(*arguments: Values) -> tuple[Values, Values]:
        result = method(*arguments)
        return result, result < result

    return cast


def _by_halves(terms: list[Values], add: Callable[..., Values] = np.add) -> Values:
    """Each with the one that lies half a power of two on, as a warp's shuffles add."""
    while len(terms) > 1:
        half = 1 << (len(terms) - 1).bit_length() - 1
        terms = [reduce(add, terms[at::half]) for at in range(half)]
    return terms[0]


class Factors(NamedTuple):
    """Float32s, which a kernel takes as arguments."""

    scale: Any
    score_scale: Any  # what the scores still lack when they are compared
    exponent: Any  # from such a score to an exponent of 2

    def words(self) -> list[int]:
        return np.array(self).view(np.int32).tolist()


@lru_cache(256)
def factors_of(record: SoftmaxRecord, scale: float, has_mask: bool) -> Factors:
    lacking = np.float32(1 if record.scale == "first" or has_mask else scale)
    exponent = lacking * LOG2_E if record.log2_e == "f32" else np.float32(float(lacking) * np.log2(np.e))
    return Factors(np.float32(scale), lacking, exponent)


class Softmax:
    """Its steps take float32 arrays of one shape. A *peak* is a row's largest score so far."""

    def __init__(self, record: SoftmaxRecord, factors: Factors, mask: FloatFormat | None, hidden: float | None) -> None:
        self.record, self.mask, self.hidden, self.unit = record, mask, hidden, special_unit()
        self.scale, self.score_scale, self.factor = factors
        self.has_mask = mask is not None or hidden is not None
        self.scales_first = record.scale == "first" or self.has_mask
        self.sum_count = 1 if record.sums == "by_warp" else LANES
        # Of keys past the last. Their minus infinity spoils the row unless the factor is positive.
        self.missing_score = np.where(self.factor > 0, np.float32(-np.inf), np.float32(np.nan))

    def keys_of_sums(self, keys: int) -> Any:
        """For each of a row's sums, the keys of a block that `summed` takes."""
        by_lane = np.arange(keys).reshape(-1, LANES, 2).swapaxes(0, 1)
        if self.record.sums == "by_warp":
            return by_lane.reshape(LANES, -1, WARP_KEYS // LANES).swapaxes(0, 1).reshape(1, keys)
        return by_lane.reshape(LANES, -1)

    def _exp2(self, x: Values) -> Values:
        if self.record.subnormals == "flush":
            return self.unit.ex2(x)
        power = self.unit.ex2(np.where(x < -126, x * 0.5, x))
        return np.where(x < -126, power * power, power)

    def _reciprocal(self, total: Values) -> Values:
        """A row that is wholly masked gives zeros."""
        total = np.where(total == 0, 1, total)
        return self.unit.rcp(total) if self.record.reciprocal == "approximate" else 1 / total

    def _flushed(self, x: Values) -> Values:
        return np.where(abs(x) < F32.smallest_normal, x * 0, x) if self.record.subnormals == "flush" else x

    def _times(self, x: Values, y: Values) -> Values:
        return self._flushed(self._flushed(x) * y)

    @_step
    def scaled(self, score: Values) -> Values:
        return score * self.scale

    @_step
    def masked(self, score: Values, mask: Values) -> Values:
        if self.mask is None:
            bias = np.where(mask != 0, np.float32(0), np.float32(self.hidden))
        else:
            bias = decode(self.mask, mask).astype(np.float32)
        return fma(score, self.scale, bias) if self.record.mask == "fused" else score * self.scale + bias

    @_step
    def weight(self, score: Values, peak: Values) -> Values:
        offset = np.where(peak * self.factor == -np.inf, 0, peak * self.factor)
        return self._exp2(score * self.factor - offset)

    @_step
    def decay(self, old: Values, new: Values) -> Values:
        """What a new peak leaves of all that came before."""
        if self.record.rescale == "difference":
            exponent = (old - new) * self.factor
        else:
            exponent = old * self.factor - new * self.factor
        return np.where((old == -np.inf) | (old * self.factor == -np.inf), 0, self._exp2(exponent))

    @_step
    def decayed(self, output: Values, decay: Values) -> Values:
        return canonical(self._times(output, decay))

    @_step
    def added(self, output: Values, decay: Values, product: Values) -> Values:
        return fma(output, decay, product)

    @_step
    def added_last(self, output: Values, decay: Values, product: Values, total: Values) -> Values:
        reciprocal = self._reciprocal(total)
        return fma(product, reciprocal, reciprocal * decay * output)

    @_step
    def summed(self, total: Values, decay: Values, *weights: Values) -> Values:
        """One of a row's sums, after a block."""
        if self.record.sums == "one_by_one":
            return reduce(np.add, weights[1:], fma(total, decay, weights[0]))
        if self.record.sums == "block_first":
            return fma(total, decay, reduce(np.add, weights))
        in_a_warp = [reduce(np.add, weights[own]) for own in slices(len(weights), WARP_KEYS // LANES)]
        if self.record.sums == "by_warp":
            of_warps = (self.joined(*in_a_warp[lanes])[0] for lanes in slices(len(in_a_warp), LANES))
            return reduce(np.add, of_warps, total * decay)
        # Each warp adds up all the warps' sums, starting at its own, and they race to store the total. The third
        # nearly always wins.
        return fma(total, decay, reduce(np.add, in_a_warp[2:] + in_a_warp[:2]))

    @_step
    def plain_sum(self, *terms: Values) -> Values:
        return reduce(np.add, terms)

    @_step
    def joined(self, *lanes: Values) -> Values:
        return fold_pairs(np.add, lanes) if self.record.join == "pairs" else _by_halves(list(lanes))

    @_step
    def normalized(self, output: Values, total: Values) -> Values:
        return self._times(output, self._reciprocal(total))

    @_step
    def by_halves(self, *outputs: Values) -> Values:
        return _by_halves([self._flushed(output) for output in outputs], lambda x, y: self._flushed(x + y))

    @_step
    def natural_peak(self, peak: Values) -> Values:
        """Back from base 2."""
        return peak * self.factor * LN_2

    @_step
    def natural_decay(self, old: Values, new: Values) -> Values:
        return np.where(old == -np.inf, 0, self._exp2((old - new) * LOG2_E))

    @_step
    def blended(self, old: Values, old_decay: Values, new: Values, new_decay: Values) -> Values:
        return self._flushed(fma(self._flushed(old), old_decay, self._times(new, new_decay)))

    @_step
    def log_total(self, peak: Values, total: Values) -> Values:
        """Of one part of the keys."""
        return np.where(total > 0, fma(peak, self.score_scale, self.unit.lg2(total) * LN_2), -np.inf)

    @_step
    def exp_of_difference(self, x: Values, y: Values) -> Values:
        return exp(self.unit, x - np.where(y == -np.inf, 0, y))

    @_step
    def log_of_all(self, peak: Values, *sums: Values) -> Values:
        total = _by_halves(list(sums))
        return np.where(total > 0, log(self.unit, total) + peak, np.inf)

    @_step
    def weighted(self, output: Values, total: Values, share: Values, so_far: Values) -> Values:
        return fma(output * self._reciprocal(total), share, so_far)


softmax_of = cache(Softmax)  # so that a step is the same cast in every call, and is compiled once


@cache
def narrowing(fmt: FloatFormat) -> Cast:
    """From float32 values to codes, as a GPU converts."""
    if fmt.name == "bf16":  # a third of the general cast's work, which every weight goes through
        return lambda values: (CkToBf16("ck_standard_asm", False)(values.view(np.uint32))[0], values < values)
    return lambda values: Store(F32, fmt)(encode(F32, canonical(values)))
