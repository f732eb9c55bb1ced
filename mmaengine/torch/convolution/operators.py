"""PyTorch's operators for convolutions, under its switches."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from ...api import gemm
from ...errors import UnsupportedError
from ...isa import Atom
from ...runtime import Schedule
from ..boxes import Box
from ..cuda_operators import as_on_the_gpu
from ..cuda_operators.pointwise import add
from ..cuda_operators.values import TYPES
from ..engine import Engine, NotCoveredError
from ..product import type_name
from ..profile import Kernel
from ..report import Origin, Tensor
from .order import ConvolutionOrder, usual_order
from .search import find_order
from .unfolding import Correlate, Geometry, band_of, correlate, filter_gradient, layout_of, transposed

aten = torch.ops.aten


def _allows_tf32(engine: Engine) -> bool:
    """Unlike cuBLAS, cuDNN may use it by default."""
    if engine.tf32 is not None:
        return engine.tf32
    if engine.arch.vendor != "nvidia":
        return False
    cudnn: Any = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


def _miopen_uses_bf16(is_backward: bool) -> bool:
    """An MI200 flushes subnormal f16, so for gradients MIOpen cuts the factors to bf16."""
    forced = os.environ.get("MIOPEN_DEBUG_CONVOLUTION_ATTRIB_FP16_ALT_IMPL")
    return is_backward if forced is None else forced.strip() != "0"


def _type_of(engine: Engine, x: Tensor) -> str:
    """The narrowest that the library may take the factors as."""
    return engine.atom_for(x, x, x.dtype == torch.float32 and _allows_tf32(engine)).types[1]


def _default_order(
    engine: Engine, x: Tensor, weight: Tensor, geometry: Geometry, is_backward: bool
) -> ConvolutionOrder:
    order = usual_order(engine.arch, x, weight, geometry, _type_of(engine, x))
    if x.dtype == torch.float16 and engine.arch.name == "gfx90a" and _miopen_uses_bf16(is_backward):
        return replace(order, type="bf16", schedule=Schedule(rounding="toward_zero"))
    return order


class _Plan(NamedTuple):
    order: ConvolutionOrder
    origin: Origin
    atom: Atom
    schedule: Schedule
    key: str  # in the profile, if there is one


def _plan_of(engine: Engine, x: Tensor, order: ConvolutionOrder, origin: Origin, key: str = "") -> _Plan:
    atom = order.atom_for(x.new_empty(1, 1), engine.arch.name, engine.backend)
    return _Plan(order, origin, atom, engine.for_result(order.schedule, type_name(x.dtype)), key)


def _forward_plan(engine: Engine, x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> _Plan:
    usual, type = _default_order(engine, x, weight, geometry, False), _type_of(engine, x)

    def real(*tensors: Tensor) -> Tensor:
        return aten.convolution(*tensors, *geometry[:3], False, [0], geometry.groups)

    def find() -> Kernel | None:
        found = find_order(real, x, weight, bias, geometry, engine.arch.name, usual, type)
        return None if found is None else found.kernel

    key = _key(x, weight, bias, geometry, type) if engine.profile else ""
    if key and (kernel := engine.kernel_for(key, find)) is not None:
        order = ConvolutionOrder.of(kernel, weight, type)
        return _plan_of(engine, x, order, "given" if engine.schedule.options else "captured", key)
    is_measured = engine.arch.name == "sm90" and type in ("f16", "bf16", "tf32")
    return _plan_of(engine, x, usual, engine.default_origin(is_measured), key)


def _key(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, type: str) -> str:
    """All that a library chooses its kernel by."""
    lengths = {"x": x.shape, "weight": weight.shape, **geometry._asdict(), "groups": [geometry.groups]}
    words = [f"{name}={'x'.join(map(str, each))}" for name, each in lengths.items()]
    words += [] if bias is None else ["bias"]
    words += [] if layout_of(x, weight) == torch.contiguous_format else ["channels_last"]
    return " ".join(["convolution", type, *words])


def _correlate(
    engine: Engine, name: str, plan: _Plan, x: Tensor, weight: Tensor, geometry: Geometry, start: Tensor = None
) -> Tensor:
    multiply = partial(gemm, c=start, atom=plan.atom, backend=engine.backend, schedule=plan.schedule)
    result = plan.order.stored(correlate(multiply, plan.order.blocks, x, weight, geometry))
    engine.note(name, plan.atom, result.numel() * weight.shape[1:].numel(), plan.origin)
    return result


def _by_default_order(engine: Engine, name: str, is_backward: bool) -> Correlate:
    def compute(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        order = _default_order(engine, x, weight, geometry, is_backward)
        return _correlate(engine, name, _plan_of(engine, x, order, engine.default_origin(False)), x, weight, geometry)

    return compute


def _geometry(x: Tensor, weight: Tensor, others: list[Tensor], groups: int, *lengths: Sequence[int]) -> Geometry:
    tensors = [each for each in (weight, *others) if each is not None]
    if not x.is_floating_point() or any((each.dtype, each.device) != (x.dtype, x.device) for each in tensors):
        raise NotCoveredError("this mixture of types and devices is not emulated")
    stride, padding, dilation = (list(each) * (x.dim() - 2) if len(each) == 1 else each for each in lengths)
    return Geometry(stride, padding, dilation, groups)


def _laid_out(result: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return torch.empty_like(result, memory_format=layout_of(x, weight)).copy_(result)


def convolution(engine: Engine, x: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    stride, padding, dilation, is_transposed, extra, groups = options = options[:6]
    if torch._C._is_tracing():  # under any dispatch mode, it would record the result as a constant
        raise UnsupportedError("torch.jit.trace cannot record a convolution within this block. Trace before it.")
    if x.numel() == 0 or weight.numel() == 0:
        return aten.convolution(x, weight, bias, *options)
    tensors = [(each.shape, each.stride(), each.dtype, each.device) for each in (x, weight, bias) if each is not None]
    call = *tensors, str(options), _allows_tf32(engine), _miopen_uses_bf16(False)
    # For an empty batch, PyTorch checks the rest.
    shape = engine.planned(("shape", *call), lambda: aten.convolution(x[:0], weight, bias, *options).shape)
    geometry = _geometry(x, weight, [bias], groups, stride, padding, dilation)
    multiply_adds = len(x) * (x.shape if is_transposed else shape)[1:].numel() * weight.shape[1:].numel()

    def whole_transposed(box: Box | None) -> Tensor:
        result = transposed(_by_default_order(engine, "convolution", False), x, weight, geometry, shape[2:])
        return _with_bias(engine, _laid_out(result, x, weight), bias)

    if is_transposed:
        if min(shape[2:]) < 1 or any(more >= max(steps) for more, *steps in zip(extra, stride, dilation, strict=False)):
            raise NotCoveredError("its padding leaves no result, or its output_padding is too large")
        return engine.compute("", multiply_adds, (), whole_transposed)
    plan = engine.planned(call, partial(_forward_plan, engine, x, weight, bias, geometry))

    def forward(box: Box | None) -> Tensor:
        image, over = band_of(x[box[0]], weight.shape[2], geometry, box[2]) if box else (x, geometry)
        if plan.order.starts_from_bias and bias is not None:
            return _correlate(engine, "convolution", plan, image, weight, over, bias.reshape(groups, 1, -1))
        return _with_bias(engine, _correlate(engine, "convolution", plan, image, weight, over), bias)

    return engine.compute(plan.key, multiply_adds, (1, shape[1], 1), forward)


def _with_bias(engine: Engine, result: Tensor, bias: Tensor) -> Tensor:
    if bias is None:
        return result
    bias = bias.reshape(-1, *[1] * (result.dim() - 2))
    if result.is_cpu and result.dtype in TYPES and engine.arch.vendor == "nvidia":  # for CUDA's NaN
        return result.copy_(add(result.dtype, result, bias.detach()))
    return result.add_(bias)


def convolution_backward(engine: Engine, gradient: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Any:
    if x.numel() == 0 or weight.numel() == 0:
        return aten.convolution_backward(gradient, x, weight, *options)
    is_transposed, wanted = options[4], options[7]
    multiply_adds = (x if is_transposed else gradient).numel() * weight.shape[1:].numel() * sum(wanted[:2])
    return engine.compute("", multiply_adds, (), lambda box: _gradients(engine, gradient, x, weight, *options))


def _gradients(engine: Engine, gradient: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Any:
    _, stride, padding, dilation, is_transposed, _, groups, wanted = options
    geometry = _geometry(x, weight, [gradient], groups, stride, padding, dilation)
    compute, results = _by_default_order(engine, "convolution_backward", True), [None, None, None]
    if wanted[0] and is_transposed:
        corner = (..., *map(slice, x.shape[2:]))
        results[0] = _laid_out(compute(gradient, weight, geometry)[corner], x, weight)
    elif wanted[0]:
        results[0] = _laid_out(transposed(compute, gradient, weight, geometry, x.shape[2:]), x, weight)
    if wanted[1]:
        factors = (gradient, x) if is_transposed else (x, gradient)
        order = replace(_default_order(engine, x, weight, geometry, True), channel_block=1, tap_block=1)
        by_batch = partial(
            _correlate, engine, "convolution_backward", _plan_of(engine, x, order, engine.default_origin(False))
        )
        results[1] = _laid_out(filter_gradient(by_batch, *factors, geometry, weight.shape[2:]), x, weight)
    if wanted[2]:
        terms = gradient, [0, *range(2, x.dim())]
        results[2] = as_on_the_gpu(engine, aten.sum.dim_IntList, partial(torch.sum, *terms), terms, {})
    return tuple(results)


# Each takes the engine, then the operator's arguments.
CONVOLUTIONS: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: convolution,
    aten._convolution.default: convolution,
    aten.convolution_backward.default: convolution_backward,
}
