"""Quantising with the libraries' recipes, and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple, get_args

import numpy as np

from ..errors import ArgumentError, known_name
from ..numerics import F32, F64, Cast, Convert, FloatFormat, Format, Values, bits_of, decode
from ..numerics.formats import CastRounding
from ..runtime import Array
from ..spec.catalog import get_format
from ..support import ceil_div, round_up, slices
from .arrays import Held, hold, home_of, present, selected
from .conversion import deliver, recode, source_of
from .operands import refuse_raw_bits

_ELEMENTS_AT_ONCE = {"numpy": 1 << 18, "cupy": 1 << 24}


class Scheme(NamedTuple):
    element: str
    scale: str
    block: int | None  # the elements along K that share a scale; None is all
    lines: int | None = 1  # and the rows of A, or columns of B


SCHEMES = {
    "mxfp8": Scheme("e4m3", "ue8m0", 32),
    "mxfp8_e5m2": Scheme("e5m2", "ue8m0", 32),
    "mxfp6": Scheme("e3m2", "ue8m0", 32),
    "mxfp6_e2m3": Scheme("e2m3", "ue8m0", 32),
    "mxfp4": Scheme("e2m1", "ue8m0", 32),
    "nvfp4": Scheme("e2m1", "ue4m3", 16),
    "nvfp4_two_level": Scheme("e2m1", "ue4m3", 16),
    "fp8_tensor": Scheme("e4m3", "f32", None, None),
    "fp8_row": Scheme("e4m3", "f32", None),
    "fp8_block": Scheme("e4m3", "f32", 128),
    "fp8_tile": Scheme("e4m3", "f32", 128, 128),
}


@dataclass(frozen=True, eq=False)
class Quantized:
    """Each value is an element times its block's scale and any for the tensor. It unpacks to (elements, scales)."""

    elements: Any
    block_scales: Any
    tensor_scale: float | None
    scheme: str
    type: str  # the elements'
    axis: int  # along K, counted from the end

    @cached_property
    def scales(self) -> Any:
        """All that multiplies each block. With a scale for the tensor, that needs float64."""
        if self.tensor_scale is None:
            return self.block_scales
        home = home_of({"scales": self.block_scales})
        with selected(home):
            held = _as_float64(hold(self.block_scales, "scales"))
            return present(held._replace(codes=(held.codes.view(np.float64) * self.tensor_scale).view(np.uint64)), home)

    @property
    def T(self) -> "Quantized":
        """With the last two axes swapped, as a layer's (out, in) weights must be for B."""
        elements, scales = (
            x.swapaxes(-1, -2) if hasattr(x, "swapaxes") else x for x in (self.elements, self.block_scales)
        )
        return replace(self, elements=elements, block_scales=scales, axis={-1: -2, -2: -1}.get(self.axis, self.axis))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.elements, self.scales))

    def __getitem__(self, at: int) -> Any:
        return (*self,)[at]


def _as_float64(held: Held) -> Held:
    return recode(held, F64, "nearest_even", "ieee", "values")


def _exactly(dtype: np.dtype[Any], codes: Values) -> Values:
    return Convert(source_of(dtype), F64, "nearest_even", "ieee")(codes)[0].view(np.float64)


@dataclass(frozen=True)
class _Size:
    """Integers that rise with a value's size, and are highest for a NaN: the bits of a float32, or else a float64."""

    dtype: np.dtype[Any]

    def __call__(self, codes: Values) -> tuple[Values, Values]:
        fmt = source_of(self.dtype)
        bits = bits_of(decode(fmt, codes) if isinstance(fmt, FloatFormat) else _exactly(self.dtype, codes))
        return bits & np.iinfo(bits.dtype).max, codes != codes


@dataclass(frozen=True)
class _Scaled:
    """A value times a float64, as a float64."""

    dtype: np.dtype[Any]

    def __call__(self, codes: Values, scales: Values) -> tuple[Values, Values]:
        return (_exactly(self.dtype, codes) * scales.view(np.float64)).view(np.uint64), codes != codes


@dataclass(frozen=True)
class _Element:
    """A value over its scale, or else times that scale's reciprocal. Where the scale is NaN, it is 0."""

    dtype: np.dtype[Any]
    rounded: Convert
    divides: bool
    by_way_of_f32: bool

    def __call__(self, codes: Values, factors: Values) -> tuple[Values, Values]:
        value, factor = _exactly(self.dtype, codes), factors.view(np.float64)
        exact = value / factor if self.divides else value * factor
        if self.by_way_of_f32:
            exact = np.minimum(np.maximum(exact, -F32.max), F32.max).astype(np.float32).astype(np.float64)
        return self.rounded(np.where(factor == factor, exact, 0.0).view(np.uint64))


class _Blocks:
    """An array as (outer, K, inner), a tile at a time, so that temporaries stay small."""

    def __init__(self, held: Held, scheme: Scheme, axis: int, name: str) -> None:
        shape, self.xp = held.codes.shape, held.memory.xp
        if not -len(shape) <= axis < len(shape):
            raise ArgumentError(f"axis is {axis}, but {name} has shape {shape}.")
        self.axis = axis % len(shape) - len(shape)
        if scheme.lines != 1 and scheme.lines and (len(shape) < 2 or self.axis < -2):
            raise ArgumentError(
                f"Tiles lie in the last two axes, so axis must be one of those. {name} has shape {shape}."
            )
        outer, k, inner = math.prod(shape[: self.axis]), shape[self.axis], math.prod(shape[self.axis :][1:])
        self.held, self.block = held._replace(codes=held.codes.reshape(outer, k, inner)), scheme.block or max(k, 1)
        self.per_line = (*shape[: self.axis], ceil_div(k, self.block), *shape[self.axis :][1:])  # the scales' shape
        self.by_block = (outer, self.per_line[self.axis], inner)

    def tiles(self) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...], Array]]:
        """Each one's index among the elements and among the scales, and its codes as (outer, blocks, block, inner)."""
        (outer, k, inner), most = self.held.codes.shape, _ELEMENTS_AT_ONCE[self.held.memory.library]
        width = min(inner, max(most // self.block, 64)) or 1
        length = min(round_up(k, self.block), round_up(ceil_div(most, width), self.block)) or 1
        for at in product(slices(outer, ceil_div(most, width * length)), slices(k, length), slices(inner, width)):
            values = self.held.codes[at]
            if spare := -values.shape[1] % self.block:
                values = self.xp.pad(values, [(0, 0), (0, spare), (0, 0)])
            blocks = slice(at[1].start // self.block, ceil_div(at[1].stop, self.block))
            yield at, (at[0], blocks, at[2]), values.reshape(len(values), -1, self.block, values.shape[2])

    def largest(self) -> Array:
        """In size, for each block."""
        largest = self.xp.empty(self.by_block)
        for _, blocks, codes in self.tiles():
            sizes = self.held.memory.apply(_Size(self.held.dtype), codes)[0].max(axis=2)
            largest[blocks] = _as_float64(
                Held(sizes.view(f"u{sizes.itemsize}"), np.dtype(f"f{sizes.itemsize}"), self.held.memory)
            ).codes.view(np.float64)
        return largest.reshape(self.per_line)

    def spread(self, scales: Array, lines: int | None) -> Array:
        """As (outer, blocks, 1, inner)."""
        if lines and lines > 1:
            scales = self.xp.take(scales, self.xp.arange(self.per_line[-3 - self.axis]) // lines, axis=-3 - self.axis)
        return self.xp.broadcast_to(scales, self.per_line).reshape(self.by_block)[:, :, None]

    def mapped(self, cast: Cast, scales: Array, dtype: Any) -> Array:
        """The cast of each element and its spread scale, in the array's shape."""
        result = self.xp.empty(self.held.codes.shape, dtype)
        for at, blocks, codes in self.tiles():
            tile, _ = self.held.memory.apply(cast, codes, scales.view(np.uint64)[blocks[0], blocks[1], :, blocks[2]])
            result[at] = tile.reshape(len(tile), -1, tile.shape[3])[:, : at[1].stop - at[1].start]
        return result


def _shared(largest: Array, lines: int | None, axis: int, xp: Any) -> Array:
    """The largest in each group of lines."""
    if lines is None:
        return largest.max(keepdims=True) if largest.size else xp.zeros((1,) * largest.ndim)
    if lines == 1 or not largest.size:
        return largest
    across = xp.moveaxis(largest, -3 - axis, 0)
    whole = xp.concatenate([across, xp.zeros((-len(across) % lines, *across.shape[1:]))])
    return xp.moveaxis(whole.reshape(-1, lines, *across.shape[1:]).max(axis=1), 0, -3 - axis)


def quantize(
    values: Any,
    scheme: str,
    axis: int = -1,
    rounding: str = "nearest_even",
    *,
    scale_rounding: str = "down",
    type: str | None = None,
) -> Quantized:
    """Elements and scales for A (axis=-1) or B (axis=-2), which `gemm` takes as they are.

    `scale_rounding="up"` gives MX scales as CUDA's libraries do. `type` replaces the scheme's type of element.
    """
    name, mode = known_name("scheme", scheme, SCHEMES), known_name("rounding", rounding, get_args(CastRounding))
    recipe, upward = SCHEMES[name], known_name("scale_rounding", scale_rounding, ("down", "up")) == "up"
    element: Any = get_format(type or recipe.element)
    scale: Any = get_format(recipe.scale)
    if upward and recipe.scale != "ue8m0":
        raise ArgumentError(f"scale_rounding is for MX scales, which {name} does not have.")
    home = home_of({"values": values})
    with selected(home), np.errstate(all="ignore"):
        held = hold(values, "values").to(home.memory.workplace)
        xp, blocks = held.memory.xp, _Blocks(held, recipe, axis, "values")

        def rounded(array: Array, fmt: Format, mode: str = "nearest_even") -> Held:
            return recode(
                Held(xp.asarray(array, np.float64).view(np.uint64), F64.dtype, held.memory),
                fmt,
                mode,
                "saturate",
                "values",
            )

        def in_f32(array: Any) -> Array:
            """Libraries compute in float32. A quotient or product rounded from float64 is the same."""
            return _as_float64(rounded(array, F32)).codes.view(np.float64)

        largest = _shared(blocks.largest(), recipe.lines, blocks.axis, xp)
        finite, tensor_scale = xp.isfinite(largest), None
        ideal = xp.where(finite, largest, 0) / element.max
        if recipe.scale == "ue8m0":
            ideal = in_f32(ideal) if upward else xp.where(finite, largest, 0) * 2.0**-element.max_exponent
        elif recipe.scale == "f32":
            ideal = xp.where(ideal > 0, xp.maximum(ideal, scale.smallest_normal), 1)
        elif name == "nvfp4_two_level" or bool(
            ((ideal > scale.max) | ((ideal > 0) & (ideal < scale.smallest_normal))).any()
        ):
            top = float(ideal.max()) if ideal.size else 0
            spread = float(np.float32(min(scale.max / top, F32.max))) if top else 1.0
            ideal, tensor_scale = in_f32(in_f32(ideal) * spread), float(np.float32(1 / spread)) if spread else math.inf
        if (tensor_scale or 0) > F32.max or bool((ideal >= scale.max * (1 + scale.eps)).any()):
            raise ArgumentError(
                f"values exceed what {name} can hold. Divide them by a scale for the whole tensor first."
            )
        ideal = xp.where(finite, xp.maximum(ideal, scale.smallest_subnormal), np.nan)
        scales = rounded(ideal, scale, "nearest_even" if scale.fraction_bits else "up" if upward else "down")
        divisors = _as_float64(scales).codes.view(np.float64)
        factors = divisors if tensor_scale is None else in_f32(1 / in_f32(divisors * tensor_scale))
        to_element = Convert(F64, element, mode, "saturate")  # type: ignore[arg-type]
        quantized = _Element(held.dtype, to_element, tensor_scale is None, recipe.scale == "f32" or bool(tensor_scale))
        codes = blocks.mapped(quantized, blocks.spread(factors, recipe.lines), element.code_dtype)
        elements = deliver(Held(codes.reshape(held.codes.shape), element.dtype, held.memory), element, home)
        return Quantized(elements, deliver(scales, scale, home), tensor_scale, name, element.name, blocks.axis)


def dequantize(elements: Any, scales: Any = None, scheme: str | None = None, axis: int = -1) -> Any:
    """The values that `quantize`'s result, or its elements and scales, stand for, as float64."""
    if isinstance(elements, Quantized):
        return dequantize(*elements, elements.scheme, elements.axis)  # type: ignore[call-arg]
    if scales is None or scheme is None:
        raise ArgumentError("dequantize takes what quantize gave, or else elements, scales and a scheme.")
    recipe, home = SCHEMES[known_name("scheme", scheme, SCHEMES)], home_of({"elements": elements, "scales": scales})
    with selected(home), np.errstate(all="ignore"):
        held, factors = (
            hold(x, name).to(home.memory.workplace) for x, name in ((elements, "elements"), (scales, "scales"))
        )
        refuse_raw_bits(held, get_format(recipe.element), "elements")
        refuse_raw_bits(factors, get_format(recipe.scale), "scales")
        blocks = _Blocks(held, recipe, axis, "elements")
        expected = _shared(np.broadcast_to(0.0, blocks.per_line), recipe.lines, blocks.axis, np).shape
        if factors.codes.shape != expected:
            raise ArgumentError(f"scales has shape {factors.codes.shape}; expected {expected}.")
        spread = blocks.spread(_as_float64(factors).codes.view(np.float64), recipe.lines)
        values = blocks.mapped(_Scaled(held.dtype), spread, np.uint64).reshape(held.codes.shape)
        return present(Held(values, F64.dtype, held.memory), home)
