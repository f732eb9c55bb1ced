"""Elementwise operators. CUDA widens to float32, computes there, and rounds once."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ...numerics import SpecialUnit, Values, libdevice
from ..report import Tensor
from .values import Array, Formula, as_tensor, codes_of, computed, multiply_add, narrowed, over, times, widened


def _sigmoid(unit: SpecialUnit, x: Values) -> Values:
    return 1 / (1 + libdevice.exp(unit, -x))


def _silu(unit: SpecialUnit, x: Values) -> Values:
    return x / (1 + libdevice.exp(unit, -x))


def _gelu(unit: SpecialUnit, x: Values) -> Values:
    return x * 0.5 * (1 + libdevice.erf(unit, x * np.float32(np.sqrt(0.5))))


def _gelu_by_tanh(unit: SpecialUnit, x: Values) -> Values:
    inner = np.float32(np.sqrt(2 / np.pi)) * libdevice.fma(x * x * x, 0.044715, x)
    return x * 0.5 * (1 + libdevice.tanh(unit, inner))


@cache
def _table(formula: Formula, dtype: Any) -> Array:
    """The result's code for each code of a 16-bit type."""
    return codes_of(computed(formula, dtype, as_tensor(np.arange(1 << 16, dtype=np.uint16), dtype)))


def unary(formula: Formula, dtype: Any, x: Tensor) -> Tensor:
    if dtype == torch.float32:
        return computed(formula, dtype, _operand(dtype, x))
    return as_tensor(np.asarray(_table(formula, dtype).take(codes_of(_operand(dtype, x)))), dtype)


def gelu(dtype: Any, x: Tensor, approximate: str = "none") -> Tensor:
    return unary(_gelu_by_tanh if approximate == "tanh" else _gelu, dtype, x)


def sqrt(dtype: Any, x: Tensor) -> Tensor:
    return narrowed(np.sqrt(widened(x)), dtype)


def _operand(dtype: Any, x: Any) -> Any:
    """A number goes straight to float32. A tensor, even of one element, is taken to be on the GPU."""
    if not isinstance(x, torch.Tensor):
        return np.float32(x)
    return x if x.dtype is dtype else x.to(dtype)


def _plus(unit: SpecialUnit, a: Values, b: Values) -> Values:
    return a + b


def add(dtype: Any, a: Any, b: Any, alpha: float = 1) -> Tensor:
    a, b = _operand(dtype, a), _operand(dtype, b)
    return computed(_plus, dtype, a, b) if alpha == 1 else computed(multiply_add, dtype, np.float32(alpha), b, a)


def subtract(dtype: Any, a: Any, b: Any, alpha: float = 1) -> Tensor:
    return add(dtype, a, b, -alpha)


def subtract_from(dtype: Any, a: Any, b: Any, alpha: float = 1) -> Tensor:
    return add(dtype, b, a, -alpha)


def multiply(dtype: Any, a: Any, b: Any) -> Tensor:
    return computed(times, dtype, _operand(dtype, a), _operand(dtype, b))


def divide(dtype: Any, a: Any, b: Any, rounding_mode: None = None) -> Tensor:
    if isinstance(b, torch.Tensor):
        return computed(over, dtype, _operand(dtype, a), _operand(dtype, b))
    return multiply(dtype, a, 1 / np.float64(b))


def _square(unit: SpecialUnit, x: Values) -> Values:
    return x * x


def power(dtype: Any, base: Any, exponent: Any) -> Tensor:
    if not isinstance(exponent, torch.Tensor):
        base = _operand(dtype, base)
        if exponent == 2:
            return computed(_square, dtype, base)
        if exponent == 1:
            return base
        if exponent in _ROOTS:
            return _ROOTS[exponent](dtype, base)
        exponent = torch.tensor(exponent, dtype=dtype, device="cpu")
        if (whole := exponent.item()) in (2, 3, -2):
            square = computed(_square, dtype, base)
            return square if whole == 2 else multiply(dtype, square, base) if whole == 3 else divide(dtype, 1, square)
    base = torch.as_tensor(base, dtype=dtype, device="cpu")
    return computed(libdevice.power, dtype, _operand(dtype, base), _operand(dtype, exponent))


_ROOTS: dict[float, Callable[..., Tensor]] = {
    0.5: sqrt,
    -0.5: partial(unary, libdevice.rsqrt),
    -1: lambda dtype, x: divide(dtype, 1, x),
}

ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "add": add,
    "sub": subtract,
    "rsub": subtract_from,
    "mul": multiply,
    "div": divide,
}
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(unary, getattr(libdevice, name)) for name in ("rsqrt", "exp", "log", "tanh", "erf", "sin", "cos")},
    "sigmoid": partial(unary, _sigmoid),
    "silu": partial(unary, _silu),
    "gelu": gelu,
    "sqrt": sqrt,
    "pow": power,
}
