"""Attention as a fused GPU kernel computes it.

Forward, it is the kernel that PyTorch would pick. With dropout, in flex_attention and backward, no real kernel is
followed: the scores and softmax are f32 for all keys at once, and only factors are narrow.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn.attention import flex_attention as flex

from ..api import Attention, plan_attention, run_attention
from ..errors import ArgumentError, OperandTypeError
from ..runtime import PLAIN
from ..support import ceil_div
from .attention_choice import choose_kernel
from .boxes import Box, attention_in, boxes
from .engine import Engine, NotCoveredError
from .product import type_name
from .products import Multiply
from .report import Tensor

_SCORES_AT_ONCE = 1 << 20  # in a backward pass on the CPU, though never less than a head's


def _weights(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Not yet divided by their total, which is also given."""
    largest = scores.amax(-1, keepdim=True)
    weights = (scores - largest.masked_fill(largest == -math.inf, 0)).exp()
    total = weights.sum(-1, keepdim=True)
    return weights, total.masked_fill(total == 0, 1)  # a row that is wholly masked gives zeros


def _through_values(
    multiply: Multiply, gradient: Tensor, value: Tensor, weights: Tensor, kept: Tensor, output: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the scores and the values."""
    mean = (gradient.to(weights.dtype) * output).sum(-1, keepdim=True)
    of_scores = weights * (multiply(gradient, value.mT) * kept - mean)
    return of_scores, multiply((weights * kept).mT.to(value.dtype), gradient)


def _through_scores(
    multiply: Multiply, gradient: Tensor, query: Tensor, key: Tensor, scale: float
) -> tuple[Tensor, ...]:
    """The gradients of the queries and the keys."""
    gradient = gradient.to(query.dtype)
    return multiply(gradient, key) * scale, multiply(gradient.mT, query) * scale


class _Scores(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, multiply: Multiply, query: Tensor, key: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(query, key)
        ctx.multiply, ctx.scale = multiply, scale
        return multiply(query, key.mT) * scale

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        query, key = ctx.saved_tensors
        return None, *_through_scores(ctx.multiply, gradient, query, key, ctx.scale), None


class _WeightedValues(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, multiply: Multiply, scores: Tensor, value: Tensor, dropout: float) -> Tensor:
        weights, total = _weights(scores)
        kept = torch.dropout(torch.ones_like(weights), dropout, True) if dropout else weights.new_ones(())
        output = (multiply((weights * kept).to(value.dtype), value) / total).to(value.dtype)
        ctx.save_for_backward(value, weights / total, kept, output)
        ctx.multiply = multiply
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return None, *_through_values(ctx.multiply, gradient, *ctx.saved_tensors), None


class _Kernel(torch.autograd.Function):  # type: ignore[misc]
    """`run` gives the output. As on a GPU, the scores are not kept, but computed again for the gradients."""

    @staticmethod
    def forward(
        ctx: Any, run: Callable[[], Tensor], multiply: Multiply, is_causal: bool, scale: float, *inputs: Tensor
    ) -> Tensor:
        output = run()
        ctx.save_for_backward(*inputs, output)
        ctx.multiply, ctx.is_causal, ctx.scale = multiply, is_causal, scale
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        *inputs, mask, output = ctx.saved_tensors
        heads, scores = output.shape[:-2], (output.shape[-2], inputs[1].shape[-2])
        inputs = [x.expand(*heads, -1, -1) for x in inputs]
        mask = None if mask is None else mask.expand(*heads, *scores)
        results = [torch.empty_like(x) for x in inputs]
        results += [torch.empty_like(mask, dtype=torch.float32)] if ctx.needs_input_grad[-1] else []
        at_once = _SCORES_AT_ONCE if output.is_cpu else 64 * _SCORES_AT_ONCE
        for box in boxes(heads, ceil_div(at_once, math.prod(scores))) if heads else [()]:
            query, key, value = (x[box] for x in inputs)
            products = ctx.multiply(query, key.mT) * ctx.scale
            weights, total = _weights(_masked(products, None if mask is None else mask[box], ctx.is_causal))
            of_scores, of_value = _through_values(ctx.multiply, gradient[box], value, weights / total, 1, output[box])
            parts = *_through_scores(ctx.multiply, of_scores, query, key, ctx.scale), of_value, of_scores
            for result, part in zip(results, parts, strict=False):
                result[box] = part
        return *[None] * 4, *results, *[None] * (4 - len(results))


def _masked(scores: Tensor, mask: Tensor, is_causal: bool) -> Tensor:
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores if mask is None else scores + _as_bias(mask, scores.dtype)


def _as_bias(mask: Tensor, dtype: Any) -> Tensor:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, -math.inf)


def _check(query: Tensor, key: Tensor, value: Tensor, least_rank: int) -> None:
    tensors = (query, key, value)
    if any(x.is_nested or x.dim() < least_rank or not x.numel() or x.dtype != query.dtype for x in tensors):
        raise NotCoveredError("only dense, non-empty tensors of one type are emulated")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise NotCoveredError("its arguments do not match")
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise NotCoveredError("torch.func's transforms are not followed into attention")


def _for_each_head(query: Tensor, grouped: Tensor) -> Tensor:
    return grouped.repeat_interleave(max(query.shape[-3] // grouped.shape[-3], 1), -3)


def _run_kernel(engine: Engine, kernel: str, call: Attention, query: Tensor) -> Tensor:
    schedule, extents = engine.for_result(PLAIN, type_name(query.dtype)), call.extents
    plan = plan_attention(call, engine.arch.name, kernel, engine.backend, schedule)
    operator = "attention as tf32x3" if plan.products.thrice else "attention"
    origin = engine.default_origin(plan.evidence == "measured")
    # Each kernel lays out its result in its own way, on which a later `view` may rely.
    is_like_query = kernel != "efficient" and query.shape == call.shape
    queries_first = len(call.shape) == 4 and not (is_like_query and query.is_contiguous())

    def part(box: Box | None) -> Tensor:
        problem = attention_in(call, box)
        output = run_attention(problem, plan, queries_first)
        engine.note(operator, plan.products.atom, problem.extents.multiply_adds, origin, products=2)
        if is_like_query and not (box or query.is_contiguous() or query.stride() == output.stride()):
            return torch.empty_like(query).copy_(output)
        return output

    grains = (1, extents.group, plan.launch.tile.queries) if len(call.shape) == 4 else ()
    return engine.compute("", extents.multiply_adds, grains, part)


def attention(
    engine: Engine,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """scaled_dot_product_attention. It raises NotCoveredError for what PyTorch should run or refuse by itself."""
    _check(query, key, value, 3 if enable_gqa else 2)
    if not query.is_floating_point() or (
        attn_mask is not None and attn_mask.dtype not in (torch.bool, torch.float32, query.dtype)
    ):
        raise NotCoveredError("its arguments do not match")
    kernel = choose_kernel(engine, query, key, value, attn_mask, is_causal, enable_gqa)
    if kernel == "math":
        plain, bias = torch.ops.aten._scaled_dot_product_attention_math, _as_bias(attn_mask, query.dtype)
        return plain(query, key, value, bias, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    try:
        call = Attention.of(query, key, value, attn_mask, bool(is_causal), scale)
    except (ArgumentError, OperandTypeError) as error:
        raise NotCoveredError("its arguments do not match") from error
    multiply, run = engine.fused_multiply(query, key), partial(_run_kernel, engine, kernel, call, query)
    needs_gradient = torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (query, key, value, attn_mask)
    )
    if not (dropout_p or needs_gradient):
        return run()
    key, value = _for_each_head(query, key), _for_each_head(query, value)
    if not dropout_p:
        return _Kernel.apply(run, multiply, is_causal, call.scale, query, key, value, attn_mask)
    scores = _masked(_Scores.apply(multiply, query, key, call.scale), attn_mask, is_causal)
    return _WeightedValues.apply(multiply, scores, value, dropout_p)


def flex_attention(
    engine: Engine,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: Any,
    score_buffers: tuple[Tensor, ...] = (),
    mask_buffers: tuple[Tensor, ...] = (),
) -> tuple[Tensor, ...]:
    """The operator beneath flex_attention, as its compiled kernel rounds. Its statistics are in base 2."""
    if torch.is_autocast_enabled(device := query.device.type):
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
    _check(query, key, value, 4)
    atom = engine.atom_for(query, key.mT, engine.allows_tf32())
    multiply = partial(engine.apply, "flex_attention", atom)
    scores = _Scores.apply(multiply, query, _for_each_head(query, key), scale)
    places = [torch.arange(size, device=scores.device) for size in scores.shape]
    score_mod = flex._vmap_for_bhqkv(score_mod, prefix=(0,), suffix=(None,) * len(score_buffers))
    mask_mod = flex._vmap_for_bhqkv(block_mask[-1], prefix=(), suffix=(None,) * len(mask_buffers))
    with TransformGetItemToIndex():
        changed = score_mod(scores, *places, *score_buffers).to(scores.dtype)
        scores = torch.where(mask_mod(*places, *mask_buffers), changed, -math.inf)
    output = _WeightedValues.apply(multiply, scores, _for_each_head(query, value), 0.0)
    results = output, scores.logsumexp(-1) / math.log(2), scores.detach().amax(-1) / math.log(2)
    return results if hasattr(flex, "AuxRequest") else results[:2]  # the maxima came with torch 2.9
