"""One matrix product as a library is asked for it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from ..spec import catalog
from .report import Tensor

_REDUCTION_SWITCHES = {
    torch.float16: "allow_fp16_reduced_precision_reduction",
    torch.bfloat16: "allow_bf16_reduced_precision_reduction",
}


class Product(NamedTuple):
    operands: dict[str, Tensor]  # by `gemm`'s names; all but c and bias are matrices, or batches of them
    out_dtype: Any
    options: dict[str, Any]  # of the epilogue, and a type that the dtypes do not show
    fast_accumulation: bool = True
    again: Callable[..., Tensor] | None = None  # the real operator on another a, b and any c
    is_result: bool = True  # whether it is the operator's whole result

    @property
    def multiply_adds(self) -> int:
        return self.operands["a"].numel() * self.operands["b"].shape[-1]

    @property
    def out_type(self) -> str | None:
        return type_name(self.out_dtype) if self.out_dtype.is_floating_point else None

    @property
    def signature(self) -> tuple[Any, ...]:
        """All but the values and PyTorch's switches: what `key` and the choice of an atom depend on."""
        operands = [(role, x.dtype, x.shape, x.stride()) for role, x in self.operands.items()]
        options = self.options.get("type"), self.options.get("beta"), self.fast_accumulation
        return self.operands["a"].device, self.out_dtype, options, *operands

    def key(self, operator: str, type: str) -> str:
        """All that a library chooses its kernel by. `type` is what it takes the factors as."""
        words = [f"{role}={describe(x)}" for role, x in self.operands.items()]
        words += [f"{name}={x:g}" for name, x in self.options.items() if name == "beta" and x != 1]
        words += ["wide-reduction"] if reduces_widely(self.operands["a"].dtype) else []
        words += [] if self.fast_accumulation else ["promoted"]
        return " ".join([operator, type, *words, f"d={type_name(self.out_dtype)}"])


def reduces_widely(dtype: Any) -> bool:
    switch = _REDUCTION_SWITCHES.get(dtype)
    return bool(switch and not getattr(torch.backends.cuda.matmul, switch))


@cache
def type_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return catalog.get_format(name).name if dtype.is_floating_point else name


def describe(tensor: Tensor) -> str:
    """Its shape, with t if it is stored by columns."""
    is_turned = tensor.dim() > 1 and min(tensor.shape[-2:]) > 1 and tensor.stride(-2) < tensor.stride(-1)
    return ("x".join(map(str, tensor.shape)) or "1") + ("t" if is_turned else "")
