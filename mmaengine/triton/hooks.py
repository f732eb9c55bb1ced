"""The interpreter's builder, with a GPU's products and with true bf16 and fp8. Its handles hold those as raw bits."""

import ast
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import TensorHandle

from ..api import convert, from_bits, to_bits
from ..errors import UnsupportedError
from ..spec.catalog import get_format
from ..support.tensors import unpack_nibbles
from .products import Target
from .sites import current_site

_AS_BITS = {"bf16": "bf16", "fp8e4nv": "e4m3", "fp8e5": "e5m2", "fp8e4b8": "e4m3fnuz", "fp8e5b16": "e5m2fnuz"}
_FORMATS = _AS_BITS | {"fp16": "f16", "fp32": "f32"}


def _holds_bits(handle: Any) -> bool:
    return handle.data.dtype.kind == "u" and handle.dtype.scalar.name in _AS_BITS


def _values(handle: Any) -> np.ndarray:
    if handle.dtype.scalar.name == "fp8e4b15":
        raise UnsupportedError("float8e4b15 is a format of Triton's own, which is not emulated.")
    return (
        handle.data.view(get_format(_AS_BITS[handle.dtype.scalar.name]).dtype) if _holds_bits(handle) else handle.data
    )


def _wide(handle: Any) -> np.ndarray:
    return _values(handle).astype(np.float32) if _holds_bits(handle) else handle.data


def _scaled_operand(handle: Any, format_name: str, axis: int) -> np.ndarray:
    """`axis` is the one along which e2m1 is packed."""
    if format_name != "E2M1":
        return _values(handle)
    return from_bits(np.moveaxis(unpack_nibbles(np.moveaxis(handle.data, axis, -1)), -1, axis), "e2m1")


def _scales(handle: Any) -> np.ndarray | None:
    if handle is None:
        return None
    return from_bits(handle.data.view(np.uint8), "ue4m3" if _holds_bits(handle) else "ue8m0")


class Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    target: Target

    def _rounded(self, values: np.ndarray, dtype: Any, rounding: str = "nearest_even") -> Any:
        """Casts to fp8 saturate, and NVIDIA's arithmetic has one NaN."""
        fmt = get_format(_FORMATS[dtype.name])
        result = convert(values, fmt, rounding, saturate=fmt.bits == 8)
        codes = to_bits(result)
        if self.target.vendor == "nvidia":
            codes = np.where(np.isnan(result), fmt.code_dtype.type((1 << fmt.bits - 1) - 1), codes)
        return TensorHandle(codes if dtype.name in _AS_BITS else codes.view(fmt.dtype), dtype)

    def get_bf16(self, value: float) -> Any:
        return self._rounded(np.array([value], np.float32), tl.bfloat16)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        names = dtype.scalar.name, source.dtype.scalar.name
        if names[0] in _AS_BITS or ("fp16" in names and names[0] in _FORMATS and source.data.dtype.kind == "f"):
            return self._rounded(_wide(source) if source.data.dtype.kind != "b" else 1.0 * source.data, dtype.scalar)
        return super().cast_impl(TensorHandle(_wide(source), tl.float32) if _holds_bits(source) else source, dtype)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        if dtype.scalar.name not in _FORMATS:
            return super().create_fp_to_fp(source, dtype, rounding)
        truncates = rounding is not None and rounding.name == "RTZ"
        return self._rounded(_values(source), dtype.scalar, "toward_zero" if truncates else "nearest_even")

    def _in_f32(self, operation: Callable[..., np.ndarray], *operands: Any) -> Any:
        """f32 has over twice their digits, so that rounding twice does no harm."""
        with np.errstate(all="ignore"):
            result = operation(*map(_wide, operands))
        return (
            TensorHandle(result, tl.int1) if result.dtype == bool else self._rounded(result, operands[0].dtype.scalar)
        )

    def unary_op(self, operand: Any, operation: Any) -> Any:
        return self._in_f32(operation, operand) if _holds_bits(operand) else super().unary_op(operand, operation)

    def binary_op(self, left: Any, right: Any, operation: Any) -> Any:
        return self._in_f32(operation, left, right) if _holds_bits(left) else super().binary_op(left, right, operation)

    def ternary_op(self, first: Any, second: Any, third: Any, operation: Any) -> Any:
        if operation is np.clip and _holds_bits(first):
            return self._in_f32(operation, first, second, third)
        return super().ternary_op(first, second, third, operation)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        if z.dtype.scalar.name not in _FORMATS:
            return super().create_fma(x, y, z)
        # The product is exact in f64. The sum is rounded to odd, which keeps the rounding after it right.
        product, addend = _wide(x).astype(np.float64) * _wide(y), _wide(z).astype(np.float64)
        with np.errstate(all="ignore"):
            total = product + addend
            error = (product - (total - (total - product))) + (addend - (total - product))
            is_even = total.view(np.uint64) % 2 == 0
            total = np.where(is_even & (np.abs(error) > 0), np.nextafter(total, error * np.inf), total)
        return self._rounded(total, z.dtype.scalar)

    def create_splat(self, *arguments: Any) -> Any:
        handle = super().create_splat(*arguments)
        if handle.data.ndim > 1 and handle.data.dtype.kind == "f" and handle.data.flat[0] == 0:
            handle.attr["zero_in"] = current_site().loop  # elsewhere it may be a loop's variable, and no constant
        return handle

    def _product(self, multiply: Callable[[np.ndarray], np.ndarray], start: Any, made_by: type | None) -> Any:
        """`made_by` is the kind of expression that gave it, or None if it cannot take a later sum's addend."""
        handle, site = TensorHandle(multiply(start.data), start.dtype.scalar), current_site()
        if made_by and start.attr.get("zero_in") == site.loop and site.shared is not made_by:
            handle.attr["multiply"] = multiply
        return handle

    def create_dot(self, a: Any, b: Any, c: Any, precision: Any, imprecise: int) -> Any:
        multiply = partial(
            self.target.dot, _values(a), _values(b), precision=precision.name.lower(), imprecise=imprecise
        )
        return self._product(multiply, c, None if imprecise else ast.Call)

    def create_dot_scaled(
        self, a: Any, scale_a: Any, a_format: Any, b: Any, scale_b: Any, b_format: Any, *rest: Any
    ) -> Any:
        _, a_along_k, b_along_k, c = rest
        first = _scaled_operand(a, a_format.name, -1 if a_along_k else -2)
        second = _scaled_operand(b, b_format.name, -2 if b_along_k else -1)
        by_column = _scales(scale_b)
        by_row = None if by_column is None else by_column.swapaxes(-1, -2)
        multiply = partial(self.target.dot_scaled, first, second, scale_a=_scales(scale_a), scale_b=by_row)
        return self._product(multiply, c, ast.Call)

    def create_fadd(self, left: Any, right: Any) -> Any:
        for product, addend in ((right, left), (left, right)):
            if "multiply" in product.attr:
                return self._product(product.attr["multiply"], addend, ast.BinOp)
        return super().create_fadd(left, right)


def _options(target: Target) -> Any:
    precisions = ["ieee", "bf16x3", "bf16x6"]
    if target.has_tf32:
        precisions += ["tf32"] if target.vendor == "amd" else ["tf32", "tf32x3"]
    return dataclasses.replace(
        interpreter.InterpreterOptions(),
        sanitize_overflow=False,  # half the interpreter's time, for assertions that it then drops
        allowed_dot_input_precisions=tuple(precisions),
        max_num_imprecise_acc_default=1 << 30 if "wgmma" in target.families else 0,
    )


def _repairs_of_3_6() -> list[Any]:
    """Its interpreter has no dot_scaled, and since NumPy 2.4 cannot loop up to a value that is not constant."""
    patch_tensor, dot_scaled = interpreter._patch_lang_tensor, interpreter.TritonSemantic.dot_scaled

    def with_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def with_constants(*arguments: Any) -> Any:
        return dot_scaled(*(tl.constexpr(each) if isinstance(each, str) else each for each in arguments))

    return [
        patch.object(interpreter, "_patch_lang_tensor", with_index),
        patch.object(interpreter.TritonSemantic, "dot_scaled", with_constants),
    ]


def _for_raw_bits(kind: Any, name: str, instead: Callable[[Any, Any], Any]) -> Any:
    """The interpreter's shortcuts for sums and maxima would take raw bits for integers."""
    shortcut = getattr(kind, name)

    def apply(operation: Any, given: Any) -> Any:
        tensors = given if isinstance(given, tuple) else (given,)
        if any(_holds_bits(each.handle) for each in tensors):
            return instead(operation, tensors)
        return shortcut(operation, given)

    return patch.object(kind, name, apply)


def _scan(operation: Any, tensors: Any) -> Any:
    return operation.generic_scan(tensors)


def _reduce(builder: Builder, operation: Any, tensors: Any) -> Any:
    """A sum of bf16 is rounded after each term, as the generic way does it one element at a time."""
    terms, axis = tensors[0], operation.axis
    if operation.combine_fn is not tl.standard._sum_combine or not terms.dtype.is_bf16():
        return operation.generic_reduce(tensors)
    values = _values(terms.handle)
    with np.errstate(all="ignore"):
        sums = np.cumsum(values, axis, values.dtype).take([-1], axis)
    codes = builder._rounded(sums.astype(np.float32), tl.bfloat16).data
    if axis is None:
        codes = codes.reshape((1,) * values.ndim)
    return operation.to_tensor(codes if operation.keep_dims else codes.squeeze(axis), terms.dtype)


@contextmanager
def installed(target: Target) -> Iterator[None]:
    builder = interpreter.interpreter_builder
    launch = interpreter.GridExecutor.__call__

    def launch_with_warps(executor: Any, *arguments: Any, **keywords: Any) -> Any:
        target.warps = keywords.get("num_warps", 4)
        return launch(executor, *arguments, **keywords)

    with ExitStack() as stack:
        stack.callback(setattr, builder, "__class__", type(builder))
        builder.__class__ = Builder
        for change in (
            patch.object(Builder, "target", target, create=True),
            patch.object(builder, "options", _options(target)),
            patch.object(interpreter.GridExecutor, "__call__", launch_with_warps),
            _for_raw_bits(interpreter.ReduceOps, "apply_impl", partial(_reduce, builder)),
            _for_raw_bits(interpreter.ScanOps, "cumsum", _scan),
            _for_raw_bits(interpreter.ScanOps, "cumprod", _scan),
            patch.object(Autotuner, "_bench", lambda *_, **__: [0.0] * 3),  # there is no GPU to time, so the first wins
            *([] if hasattr(interpreter.InterpreterBuilder, "create_dot_scaled") else _repairs_of_3_6()),
        ):
            stack.enter_context(change)
        yield
