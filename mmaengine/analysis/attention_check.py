"""A user's attention kernel against the exact result, within what any correct fused kernel may lose."""

from typing import Any, NamedTuple

import numpy as np

from ..api import Attention, Held, format_of, on_host, recode
from ..errors import ArgumentError, OperandTypeError
from ..numerics import F32, F64, FloatFormat
from ..runtime import Array
from ..spec.catalog import get_format
from ..support import ceil_div, share, slices, track

_SCORES_AT_ONCE = 1 << 20
_FINEST_WEIGHTS = 2.0**-20  # float32 is often built of narrower products
_NEGLIGIBLE = 100  # a key whose score lies so far below the row's largest has no weight in float32
_SPREAD = 4  # times the root of the squared limits: about seven standard deviations


class Head(NamedTuple):
    """One head's problem in float64."""

    q: Array
    k: Array
    v: Array
    mask: Array  # or None
    scale: float
    diagonal: int | None
    weights: FloatFormat
    result: FloatFormat

    def judged(self) -> tuple[Array, Array]:
        """The exact outputs, and how far from each a correct kernel may be."""
        pieces = []
        for rows in slices(len(self.q), ceil_div(_SCORES_AT_ONCE, len(self.k))):
            seen = len(self.k) if self.diagonal is None else max(rows.stop + self.diagonal, 1)
            pieces.append(self.with_keys(seen)._rows(rows, len(self.k)))
        exact, allowed = map(np.concatenate, zip(*pieces, strict=True))
        return exact, allowed

    def with_keys(self, count: int) -> "Head":
        return self._replace(
            k=self.k[:count], v=self.v[:count], mask=None if self.mask is None else self.mask[:, :count]
        )

    def wrong(self, actual: Array) -> Array:
        return _beyond(actual, *self.judged())

    def _scores(self, rows: slice) -> tuple[Array, Array]:
        """With the error that float32 may leave in each."""
        scores = self.q[rows] @ self.k.T * self.scale
        errors = abs(self.q[rows]) @ abs(self.k.T) * (abs(self.scale) * F32.eps * (8 + self.k.shape[1] / 4))
        if self.mask is not None:
            mask = self.mask[rows]
            bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
            scores, errors = scores + bias, errors + np.where(bias == -np.inf, 0, abs(bias)) * (2 * F32.eps)
        if self.diagonal is not None:
            scores[np.arange(len(self.k)) > np.arange(rows.start, rows.stop)[:, None] + self.diagonal] = -np.inf
        return scores, errors

    @np.errstate(all="ignore")
    def _rows(self, rows: slice, keys: int) -> tuple[Array, Array]:
        """`keys` counts those that these rows cannot see, too."""
        scores, errors = self._scores(rows)
        peak, sizes = scores.max(1, keepdims=True), abs(self.v)
        below = np.where(scores == -np.inf, np.inf, peak - scores)
        weights = np.exp(-below)
        weights /= np.maximum(weights.sum(1, keepdims=True), 1)  # less only if the row sees no key
        exact, magnitude = weights @ self.v, weights @ sizes
        # The hardware cuts tf32, where other types are rounded.
        unit = max(self.weights.eps if self.weights.padding_bits else self.weights.eps / 2, _FINEST_WEIGHTS)
        spread = np.sqrt((weights**2 * _alike(below, unit, keys)) @ sizes**2)
        of_weights = unit * (np.minimum(magnitude, _SPREAD * spread) + 2 * abs(exact))
        of_weights += np.minimum(weights, max(self.weights.smallest_subnormal / 2, F32.smallest_normal)) @ sizes
        score_error = np.where(below < _NEGLIGIBLE + errors, errors, 0).max(1, keepdims=True)
        of_sums = magnitude * (np.expm1(2 * score_error) + F32.eps * (32 + keys / 8))
        allowed = of_weights + of_sums + F32.smallest_normal * (2 + keys / 16)  # kernels may flush subnormals
        allowed += (abs(exact) + allowed) * (self.result.eps / 2) + self.result.smallest_subnormal / 2
        # Kernels disagree on a row that sees no key, or whose mask swallows the scores.
        return exact, np.where((peak == -np.inf) | (score_error > 1), np.inf, allowed)


def _alike(below: Array, unit: float, keys: int) -> Array:
    """For each weight, about how many in its row are so near to it that they round the same way."""
    rows = len(below)
    bins = (np.minimum(below, _NEGLIGIBLE) / unit).astype(np.int64) % (2 * keys) + np.arange(rows)[:, None] * (2 * keys)
    return np.bincount(bins.ravel(), (below < _NEGLIGIBLE).ravel())[bins]


def _beyond(actual: Array, exact: Array, allowed: Array) -> Array:
    return ~(abs(actual - exact) <= allowed) & (allowed != np.inf)


def _float_format(held: Held, name: str) -> FloatFormat:
    if not isinstance(fmt := format_of(held.dtype), FloatFormat):
        raise OperandTypeError(f"{name} has dtype {held.dtype}; expected floats. Raw bits go through from_bits.")
    return fmt


def _values(held: Held, name: str) -> Array:
    _float_format(held, name)
    return recode(held, F64, "nearest_even", "ieee", name).codes.view(np.float64)


def _held_result(actual: Any, shape: tuple[int, ...]) -> Held:
    held = on_host(actual, "actual")
    if held.codes.shape != shape:
        raise ArgumentError(
            f"actual has shape {held.codes.shape}, but the attention has {shape}: (..., heads, queries, width)."
        )
    return held


def bitwise_failure(actual: Any, expected: Any) -> str | None:
    wanted = on_host(expected, "expected")
    got = _held_result(actual, wanted.codes.shape)
    if got.dtype != wanted.dtype:
        return f"actual is {got.dtype}, but the model gives {wanted.dtype}. Pass out_type= if that is meant."
    if not (unlike := got.codes != wanted.codes).any():
        return None
    at = np.unravel_index(unlike.argmax(), unlike.shape)
    return (
        f"{share(int(unlike.sum()), unlike.size, 'output')} lack the bits of the model. "
        f"The first is {list(map(int, at))}: "
        f"{got.codes.view(got.dtype)[at]} ({got.codes[at]:#x}) for {wanted.codes.view(got.dtype)[at]} "
        f"({wanted.codes[at]:#x})."
    )


def bound_failure(actual: Any, call: Attention, weight_type: Any) -> str | None:
    held, call = _held_result(actual, call.shape), call._replace(held=call.held_on_host())
    extents, shape = call.extents, (*call.batch, call.extents.heads, call.extents.queries, call.extents.value_width)
    got = _values(held, "actual").reshape(shape)
    q, k, v = (_values(call.held[name], name) for name in "qkv")
    mask = call.held["mask"].codes.view(call.held["mask"].dtype) if "mask" in call.held else None
    if not all(np.isfinite(x).all() for x in (q, k, v)) or (mask is not None and not (mask < np.inf).all()):
        return "Undecidable: an input holds an infinity or a NaN, which correct kernels spread differently."
    weights: Any = _float_format(call.held["v"], "v") if weight_type is None else get_format(weight_type)
    if not isinstance(weights, FloatFormat):
        raise ArgumentError(f"weight_type is {weights.name}; expected a float type, such as bf16.")
    if not (got.size and extents.keys):
        return "With no keys, every output should be zero." if got.any() else None
    q, k, v = (
        np.broadcast_to(x, (*call.batch, heads, *x.shape[-2:]))
        for x, heads in ((q, extents.heads), (k, extents.key_heads), (v, extents.key_heads))
    )
    mask = None if mask is None else np.broadcast_to(mask, (*shape[:-1], extents.keys))

    def head(at: tuple[Any, ...]) -> Head:
        shared = (*at[:-1], at[-1] // extents.group)
        own_mask = None if mask is None else mask[at]
        formats = weights, _float_format(held, "actual")
        return Head(q[at], k[shared], v[shared], own_mask, call.scale, call.diagonal, *formats)

    exact, allowed = np.empty(shape), np.empty(shape)
    heads = list(np.ndindex(shape[:-2]))
    with track(len(heads), "Checking") as advance:
        for at in heads:
            exact[at], allowed[at] = head(at).judged()
            advance(1)
    if not (wrong := _beyond(got, exact, allowed)).any():
        if (allowed == np.inf).all() or (exact.any() and not _beyond(0 * exact, exact, allowed).any()):
            return "Undecidable: on these inputs rounding may hide the whole result, so that zeros would pass too."
        return None
    with np.errstate(all="ignore"):
        worst = np.unravel_index(np.argmax(np.where(wrong, abs(got - exact) / allowed, 0)), shape)
    queries = np.flatnonzero(wrong.any(-1).reshape(-1, extents.queries).any(0))
    return (
        f"{share(int(wrong.sum()), wrong.size, 'output')} are further from the exact attention than rounding explains, "
        f"in queries {queries[0]} to {queries[-1]}. The worst is {list(map(int, worst[-len(call.shape) :]))}: "
        f"{got[worst]:.6g} for {exact[worst]:.6g}, which allows {allowed[worst]:.2g}."
        + _cause(head(worst[:-2]), got[worst[:-2]])
    )


def _cause(head: Head, actual: Array) -> str:
    """A nearby problem to which the worst head is the right answer."""
    if not actual.any():
        return " That head is all zeros."
    keys, diagonal = len(head.k), head.diagonal
    suspects = {
        "with scale=1": head._replace(scale=1.0),
        "if the scale lacks a factor of log2(e)": head._replace(scale=head.scale * np.log(2)),
        "without the mask": head._replace(mask=None),
        "with causal=False": head._replace(diagonal=None),
        "with causal='top_left'": head._replace(diagonal=0),
        "with causal='bottom_right'": head._replace(diagonal=keys - len(head.q)),
    }
    if diagonal is not None:
        suspects["if each query sees one key more"] = head._replace(diagonal=diagonal + 1)
        suspects["if each query sees one key fewer"] = head._replace(diagonal=diagonal - 1)
    for kept in {(keys - 1) // block * block for block in (16, 32, 64, 128, 256)} - {0}:
        suspects[f"without the keys from {kept} on"] = head.with_keys(kept)
    return next((f" That head is right {how}." for how, other in suspects.items() if not other.wrong(actual).any()), "")
