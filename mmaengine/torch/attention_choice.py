"""Which kernel PyTorch picks for scaled_dot_product_attention on a GPU."""

import torch
from torch.nn.attention import SDPBackend

from .engine import Engine, NotCoveredError
from .report import Tensor

_NAMES = {
    int(SDPBackend.FLASH_ATTENTION): "flash",
    int(SDPBackend.EFFICIENT_ATTENTION): "efficient",
    int(SDPBackend.MATH): "math",
    int(SDPBackend.CUDNN_ATTENTION): "cudnn",
}
_USUAL_ORDER = ["flash", "efficient", "math", "cudnn"]
_CUDNN_FIRST = ["cudnn", "flash", "efficient", "math"]
_PREFER_CUDNN = ("sm90", "sm100")
_BEFORE_AMPERE = ("sm70", "sm75")


def choose_kernel(
    engine: Engine, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, is_causal: bool, enable_gqa: bool
) -> str:
    """The name of an attention kernel, or "math" for plain products and a softmax."""
    if query.itemsize == 1:  # PyTorch has no kernel of its own for fp8
        return "cudnn"
    # A kernel that is asked for must be picked alike for every chip.
    arch = "sm90" if engine.attention_kernel else engine.arch.name
    switches = torch.backends.cuda
    usable = {"math": switches.math_sdp_enabled()}
    if _can_fuse(query, key, value, mask, enable_gqa):
        (queries, width), (keys, value_width) = query.shape[2:], value.shape[2:]
        is_old = arch in _BEFORE_AMPERE
        is_half = query.dtype in (torch.float16, torch.bfloat16) and not is_old
        is_aligned = not (width * query.itemsize % 16 or value_width * query.itemsize % 16)
        usable["cudnn"] = (
            switches.cudnn_sdp_enabled()
            and is_half
            and is_aligned
            and max(width, value_width) <= (256 if arch == "sm90" else 128)
            and keys > 1
            and (mask is None or (mask.dim() in (2, 4) and not mask.requires_grad))
            and not _must_be_deterministic()
        )
        usable["flash"] = (
            switches.flash_sdp_enabled()
            and is_half
            and width == value_width <= 256
            and key.shape[1] == value.shape[1]
            and mask is None
            and (queries == keys or not is_causal)
        )
        usable["efficient"] = (
            switches.mem_efficient_sdp_enabled()
            and (is_half or query.dtype in (torch.float16, torch.float32))
            and is_aligned
            and query.shape[1] == key.shape[1] == value.shape[1]
        )
    for name in filter(None, [engine.attention_kernel, *_order(arch)]):
        if usable.get(name):
            return name
    raise NotCoveredError("no kernel that is enabled takes it on a GPU")


def _order(arch: str) -> list[str]:
    """Unless the user has set one, this process has the order of its own GPU, not of `arch`."""
    order = [_NAMES[number] for number in torch._C._get_sdp_priority_order() if number in _NAMES]
    if order == _USUAL_ORDER or (order == _CUDNN_FIRST and torch.cuda.is_initialized()):
        return _CUDNN_FIRST if arch in _PREFER_CUDNN else _USUAL_ORDER
    return order


def _can_fuse(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, enable_gqa: bool) -> bool:
    if not query.dim() == key.dim() == value.dim() == 4:
        return False
    batch, heads, _, width = query.shape
    for x in (key, value):
        if x.shape[0] != batch or not (x.shape[1] == heads or (enable_gqa and heads % x.shape[1] == 0)):
            return False
    is_dense = width == 1 or query.stride(-1) == key.stride(-1) == value.stride(-1) == 1
    return is_dense and (mask is None or mask.stride(-1) == 1)


def _must_be_deterministic() -> bool:
    return torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
