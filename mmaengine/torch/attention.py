"""Attention with the roundings of a fused GPU kernel: scores and softmax stay in f32, and only factors are narrow."""

import math
from typing import Any

import torch

from .engine import Engine, NotCoveredError, Tensor


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, engine: Engine, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float, scale: float
    ) -> Tensor:
        scores = engine.multiply("attention", query, key.mT) * scale
        scores = scores if bias is None else scores + bias
        largest = scores.amax(-1, keepdim=True)
        weights = (scores - largest.masked_fill(largest == -math.inf, 0)).exp()
        total = weights.sum(-1, keepdim=True)
        total = total.masked_fill(total == 0, 1)  # a row that is wholly masked gives zeros
        kept = torch.dropout(torch.ones_like(weights), dropout, True) if dropout else weights.new_ones(())
        output = (engine.multiply("attention", (weights * kept).to(value.dtype), value) / total).to(value.dtype)
        ctx.save_for_backward(query, key, value, weights / total, kept, output)
        ctx.engine, ctx.scale = engine, scale
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        query, key, value, weights, kept, output = ctx.saved_tensors

        def multiply(a: Tensor, b: Tensor) -> Tensor:
            return ctx.engine.multiply("attention", a.to(value.dtype), b)

        mean = (gradient.to(weights.dtype) * output).sum(-1, keepdim=True)
        of_scores = weights * (multiply(gradient, value.mT) * kept - mean)
        of_query, of_key = multiply(of_scores, key) * ctx.scale, multiply(of_scores.mT, query) * ctx.scale
        of_bias = of_scores if ctx.needs_input_grad[4] else None
        return None, of_query, of_key, multiply((weights * kept).mT, gradient), of_bias, None, None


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
    tensors = (query, key, value)
    if any(x.is_nested or x.dim() < 2 + enable_gqa or not x.numel() or x.dtype != query.dtype for x in tensors):
        raise NotCoveredError("only dense, non-empty tensors of one type are emulated")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2] or (is_causal and attn_mask is not None):
        raise NotCoveredError("its arguments do not match")
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise NotCoveredError("torch.func's transforms are not followed into attention")
    engine.atom_for(query, key.mT)
    if enable_gqa:
        key, value = (x.repeat_interleave(max(query.shape[-3] // x.shape[-3], 1), -3) for x in (key, value))
    if is_causal:
        attn_mask = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -math.inf)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return _Attention.apply(engine, query, key, value, attn_mask, dropout_p, scale)
