"""From CPU tensors to float32 arrays and back, and formulas on those that every processor computes alike."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ...numerics import F32, Cast, Store, Values, canonical, decode, fused_multiply_add
from ...runtime import HOST
from ...spec.catalog import get_format
from ...spec.special_unit import special_unit
from ..report import Tensor

Array = np.ndarray[Any, Any]
Formula = Callable[..., Values]  # takes the special function unit, then float32 values

TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


class UnknownKernelError(Exception):
    """What CUDA does with such arguments is not described here."""


class _Exported(NamedTuple):
    """Through DLPack, since `numpy()` would forbid resizing the storage ever after. Tensor's own method is slow."""

    tensor: Tensor

    def __dlpack__(self, **options: Any) -> Any:
        return torch.to_dlpack(self.tensor.resolve_neg() if self.tensor.is_neg() else self.tensor)


def widened(tensor: Tensor) -> Array:
    return np.from_dlpack(_Exported(tensor if tensor.dtype is torch.float32 else tensor.float()))


def codes_of(tensor: Tensor) -> Array:
    if tensor.dtype is torch.float32:
        return widened(tensor).view(np.uint32)
    return np.from_dlpack(_Exported(tensor.resolve_neg().view(torch.uint16)))


def as_tensor(codes: Array, dtype: Any) -> Tensor:
    return torch.from_numpy(codes).view(dtype)


@cache
def _cast(formula: Formula, dtype: Any, *sources: Any) -> Cast:
    unit = special_unit()
    target: Any = get_format(TYPES[dtype])
    formats = [None if source is None else get_format(TYPES[source]) for source in sources]

    def cast(*operands: Values) -> tuple[Values, Values]:
        values = (x if fmt is None else decode(fmt, x) for fmt, x in zip(formats, operands, strict=True))
        word = canonical(formula(unit, *values)).view(np.uint32)
        return (word, word != word) if target == F32 else Store(F32, target)(word)

    return cast


def _codes(formula: Formula, dtype: Any, operands: Sequence[Any]) -> Array:
    sources = [x.dtype if isinstance(x, torch.Tensor) else None for x in operands]
    arrays = [x if source is None else codes_of(x) for x, source in zip(operands, sources, strict=True)]
    return HOST.apply(_cast(formula, dtype, *sources), *arrays)[0]


def computed(formula: Formula, dtype: Any, *operands: Any) -> Tensor:
    """In one pass, and rounded to nearest even, with CUDA's NaN. Tensors and float32 arrays broadcast together."""
    return as_tensor(_codes(formula, dtype, operands), dtype)


def evaluate(formula: Formula, *operands: Any) -> Array:
    return _codes(formula, torch.float32, operands).view(np.float32)


def _same(unit: Any, x: Values) -> Values:
    return x


def narrowed(values: Array, dtype: Any) -> Tensor:
    return computed(_same, dtype, values)


def times(unit: Any, a: Values, b: Values) -> Values:
    return a * b


def over(unit: Any, a: Values, b: Values) -> Values:
    return a / b


def multiply_add(unit: Any, a: Values, b: Values, c: Values) -> Values:
    return fused_multiply_add(a, b, c)


def fused(a: Any, b: Any, c: Any) -> Array:
    """a * b + c, rounded once."""
    return evaluate(multiply_add, a, b, c)
