"""Which of PyTorch's operators multiply matrices."""

import re
from functools import cache
from typing import Any

import torch

from .products import PRODUCTS

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# Words in the names of operators that multiply matrices inside, and of those that only sound like it.
_PRODUCT_WORDS = re.compile(
    r"q?conv|convolution|\w*(add|sp|b|pack|int\d)mm|mm|matmul|gemm|q?linear|trilinear|attention|transformer|rnn|lstm|gru"
    r"|euclidean|linalg|cholesky|geqrf|ormqr|(sp)?solve"
)
# Users reach these only through other operators, such as convolution, so no hook need be paid for.
_BENEATH_OTHERS = re.compile(r"mps|slow_conv|depthwise|nnpack|overrideable|(cudnn|miopen|mkldnn)_(conv|linear)|^_conv")
_OTHER_WORDS = re.compile(r"upsample|cell|prepack|unpack|reorder|flatten|search|cross|vector|powsum|check|combination")


@cache
def is_product(operator: Any) -> bool:
    return operator.namespace == "aten" and operator.overloadpacket.__name__.removesuffix("_") in PRODUCTS


def _suggests_products(name: str) -> bool:
    words = re.split(r"_|\dd", name)
    if name.startswith("cudnn_affine_grid"):
        return True
    return any(map(_PRODUCT_WORDS.fullmatch, words)) and not any(map(_OTHER_WORDS.fullmatch, words))


def hides_products(operator: Any) -> bool:
    """Whether its kernel multiplies by itself, or through a library such as LAPACK or cuDNN."""
    return _suggests_products(operator.overloadpacket.__name__)


def is_composite(operator: Any) -> bool:
    """Whether it is only a name for other operators. Autograd takes those apart, but inference mode skips autograd."""
    name, has_kernel = operator.name(), torch._C._dispatch_has_kernel_for_dispatch_key
    kernels = torch._C._dispatch_has_kernel(name) and [has_kernel(name, key) for key in (COMPOSITE, "CPU", "CUDA")]
    return kernels == [True, False, False]


@cache
def multiplying_operators() -> dict[str, Any]:
    """Each overload in aten that has a kernel of its own, and multiplies in it."""
    found = {}
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten" or _BENEATH_OTHERS.search(name):
            continue
        if name.removesuffix("_") in PRODUCTS or _suggests_products(name):
            found[full_name] = getattr(getattr(torch.ops.aten, name), overload or "default")
    return {name: operator for name, operator in found.items() if not is_composite(operator)}
