"""CUDA's bits on CPU tensors, for the few operators besides products that round otherwise there.

PyTorch's own kernel runs first, so it checks the arguments and lays out the result. Its values are then replaced.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..engine import Engine
from ..report import Tensor
from . import norms, pointwise, softmax, sums
from .values import TYPES, UnknownKernelError

_POINTWISE = pointwise.ARITHMETIC | pointwise.FUNCTIONS
# Each takes the result's type, then the operator's arguments, and gives the result's elements.
_KERNELS: dict[str, Callable[..., Tensor]] = {
    **_POINTWISE,
    "sum": sums.total,
    "mean": sums.mean,
    "_softmax": partial(softmax.softmax, False),
    "_safe_softmax": softmax.safe_softmax,
    "_log_softmax": partial(softmax.softmax, True),
    "native_layer_norm": norms.layer_norm,
    "native_batch_norm": norms.batch_norm,
    "rms_norm": norms.rms_norm,
    "softmax": partial(softmax.widening, False),
    "log_softmax": partial(softmax.widening, True),
}
# These too may round otherwise on CUDA. They are only reported.
_UNDESCRIBED = re.compile(
    r"native_group_norm|(var|std)(_mean)?|linalg_vector_norm|cumsum|(cum)?prod|logsumexp|log(1p|2)|exp(m1|2)|softplus"
    r"|elu|mish|hardswish|hardsigmoid|glu|addcmul|addcdiv|lerp|(log_sigmoid|nll_loss)_forward|mse_loss|grid_sampler_2d"
    r"|upsample_\w*(linear|cubic)\dd|(native_\w+_norm|gelu|silu|\w*softmax)_backward(_data)?"
)
FUSED_ON_CUDA = (torch.ops.aten.rms_norm.default, torch.ops.aten.softmax.int, torch.ops.aten.log_softmax.int)


def _is_ordinary(x: Tensor) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(x) or torch._is_functional_tensor(x)
    is_subclass = type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return x.is_cpu and x.layout == torch.strided and not (x.is_nested or is_wrapped or is_subclass)


class KnownOperator(NamedTuple):
    name: str
    is_mutable: bool

    def may_differ(self, engine: Engine, args: Any, kwargs: dict[str, Any]) -> bool:
        if not engine.other_operators or self._rounds_alike(args, kwargs):
            return False
        return all(_is_ordinary(x) for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor))

    def _rounds_alike(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Whether the devices call the same operators, or make one IEEE operation on the same numbers."""
        if self.name not in pointwise.ARITHMETIC:
            is_fused = self.name in ("softmax", "log_softmax")
            return is_fused and (args[0].dtype != torch.float16 or args[2:] != (torch.float32,))
        if len(args) > 2 or kwargs.get("alpha", 1) != 1:
            return False
        if kwargs.get("rounding_mode"):
            return True
        first, second = getattr(args[0], "dtype", None), getattr(args[1], "dtype", None)
        if self.name == "div" and second is None:
            return False
        return first is second or {first, second} == {None, torch.float32}

    def as_on_the_gpu(self, engine: Engine, usual: Callable[[], Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """The result, which `usual` computes in the CPU's way."""
        name, is_nvidia = self.name, engine.arch.vendor == "nvidia"
        if not (is_nvidia and name in _KERNELS):
            if any(getattr(x, "dtype", None) in TYPES for x in (*args, *kwargs.values())):
                engine.note_other(
                    name, "CUDA's kernel is not described" if is_nvidia else "only NVIDIA's kernels are known"
                )
            return usual()
        if self.is_mutable:
            args = _spared(kwargs.get("out", args[0]), args)
        result = usual()
        first = result[0] if isinstance(result, tuple) else result
        dtype = _common_type(name, args) if name in _POINTWISE and self.is_mutable else first.dtype
        if dtype not in TYPES or any(x.numel() == 0 for x in args[:2] if isinstance(x, torch.Tensor)):
            return result
        options = {key: x for key, x in kwargs.items() if not isinstance(x, torch.Tensor)}  # not the outputs
        try:
            with (
                torch._C._DisableTorchDispatch(),
                torch._C._AutoDispatchBelowADInplaceOrView(),
                np.errstate(all="ignore"),
            ):
                values = _KERNELS[name](dtype, *args, **options)
                first.copy_(values if values.shape == first.shape else values.reshape(first.shape))
        except UnknownKernelError as error:
            engine.note_other(name, str(error))
        else:
            engine.note_other(name, None)
        return result


@cache
def known_operator(operator: Any) -> KnownOperator | None:
    name = operator.overloadpacket.__name__.removesuffix("_")
    is_known = operator.namespace == "aten" and (name in _KERNELS or _UNDESCRIBED.fullmatch(name))
    return KnownOperator(name, operator._schema.is_mutable) if is_known else None


def as_on_the_gpu(engine: Engine, operator: Any, usual: Callable[[], Any], args: Any, kwargs: dict[str, Any]) -> Any:
    known = known_operator(operator)
    return (
        known.as_on_the_gpu(engine, usual, args, kwargs)
        if known and known.may_differ(engine, args, kwargs)
        else usual()
    )


def _common_type(name: str, args: Any) -> Any:
    """What an elementwise operator rounds to, whatever the type of the tensor that it writes."""
    dtype = torch.result_type(*args[:2]) if name in (*pointwise.ARITHMETIC, "pow") else args[0].dtype
    if dtype.is_floating_point or dtype.is_complex or name in ("add", "sub", "rsub", "mul", "pow"):
        return dtype
    return torch.get_default_dtype()


def _spared(target: Any, args: Any) -> list[Any]:
    """The arguments, with copies of those that the operator overwrites."""
    return [x.clone() if isinstance(x, torch.Tensor) and torch._C._is_alias_of(x, target) else x for x in args]
