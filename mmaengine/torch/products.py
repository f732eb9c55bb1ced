"""PyTorch's product operators, each as the products that it asks of a library."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from .engine import Engine, require
from .product import Product
from .report import Tensor
from .scaled_products import scaled_mm, scaled_mm_v2

Multiply = Callable[..., Tensor]


def _as_matrices(ranks: tuple[int, int], a: Tensor, b: Tensor) -> dict[str, Tensor]:
    require((a.dim(), b.dim()) == ranks and a.device == b.device)
    a, b = a[None] if ranks[0] == 1 else a, b[:, None] if ranks[1] == 1 else b
    require(a.shape[-1] == b.shape[-2] and (ranks[0] < 3 or len(a) == len(b)))
    return {"a": a, "b": b}


def _result_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    return (*a.shape[:-1], *(b.shape[-1:] if b.dim() > 1 else ()))


def _product(ranks: tuple[int, int], engine: Engine, name: str, a: Tensor, b: Tensor, *out_dtype: Any) -> Tensor:
    require(a.dtype == b.dtype)

    def again(x: Tensor, y: Tensor) -> Tensor:
        return getattr(torch.ops.aten, name)(x.view(a.shape), y.view(b.shape), *out_dtype).reshape(
            *x.shape[:-1], y.shape[-1]
        )

    product = Product(_as_matrices(ranks, a, b), (*out_dtype, a.dtype)[0], {}, again=again)
    d = engine.multiply(name, product)
    return d if ranks[1] > 1 else d.reshape(_result_shape(a, b))


def _added(
    ranks: tuple[int, int],
    engine: Engine,
    name: str,
    c: Tensor,
    a: Tensor,
    b: Tensor,
    *out_dtype: Any,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    shape, factors = _result_shape(a, b), {"alpha": alpha, "beta": beta}
    require(a.dtype == b.dtype and a.is_floating_point() and all(math.isfinite(abs(x)) for x in (alpha, beta)))
    require(c.dtype in (a.dtype, *out_dtype) and c.device == a.device and c.layout == torch.strided)
    require(c.dim() <= len(shape) and all(x in (1, y) for x, y in zip(c.shape[::-1], shape[::-1], strict=False)))

    def again(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        d = getattr(torch.ops.aten, name)(z.view(c.shape), x.view(a.shape), y.view(b.shape), *out_dtype, **factors)
        return d.reshape(*x.shape[:-1], y.shape[-1])

    operands = _as_matrices(ranks, a, b) | {"c": c.reshape(-1, 1) if b.dim() == 1 else c}
    return engine.multiply(
        name, Product(operands, (*out_dtype, a.dtype)[0], factors, again=None if name == "addbmm" else again)
    ).reshape(shape)


def _addbmm(engine: Engine, name: str, c: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    a, b = _as_matrices((3, 3), a, b).values()
    return _added((2, 2), engine, name, c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _int_mm(engine: Engine, name: str, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype in (torch.int8, torch.uint8) and b.dtype == torch.int8)
    return engine.multiply(name, Product(_as_matrices((2, 2), a, b), torch.int32, {}))


def _grouped_mm(
    engine: Engine,
    name: str,
    a: Tensor,
    b: Tensor,
    offs: Tensor = None,
    bias: Tensor = None,
    out_dtype: Any = None,
) -> Tensor:
    """A matrix is cut into groups that end at `offs`, and a batch has a matrix for each."""
    ranks = (a.dim(), b.dim())
    require(set(ranks) <= {2, 3} and a.dtype == b.dtype and bias is None and out_dtype in (None, a.dtype))
    require((offs is None) == (ranks == (3, 3)) and (offs is None or (offs.dim(), offs.dtype) == (1, torch.int32)))

    def one(x: Tensor, y: Tensor) -> Tensor:
        return engine.multiply(name, Product(_as_matrices((x.dim(), x.dim()), x, y), a.dtype, {}, is_result=False))

    if offs is None:
        return one(a, b)
    groups = [slice(*ends) for ends in pairwise([0, *offs.tolist()])]
    require(bool(groups) and all(len(x) == len(groups) for x in (a, b) if x.dim() == 3))
    if ranks == (2, 2):
        return torch.stack([one(a[:, ks], b[ks]) for ks in groups])
    result = a.new_zeros(a.shape[-2], b.shape[-1])
    for at, lines in enumerate(groups):
        if a.dim() == 2:
            result[lines] = one(a[lines], b[at])
        else:
            result[:, lines] = one(a[at], b[:, lines])
    return result


# Each takes the engine and the operator's name, then its arguments. matmul, linear and others come down to these.
PRODUCTS: dict[str, Callable[..., Tensor]] = {
    "dot": partial(_product, (1, 1)),
    "vdot": partial(_product, (1, 1)),
    "mv": partial(_product, (2, 1)),
    "mm": partial(_product, (2, 2)),
    "bmm": partial(_product, (3, 3)),
    "addmv": partial(_added, (2, 1)),
    "addmm": partial(_added, (2, 2)),
    "baddbmm": partial(_added, (3, 3)),
    "addbmm": _addbmm,
    "_int_mm": _int_mm,
    "_grouped_mm": _grouped_mm,
    "_scaled_mm": scaled_mm,
    "_scaled_mm_v2": scaled_mm_v2,
}
