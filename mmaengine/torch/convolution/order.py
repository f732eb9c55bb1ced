"""How a library's kernel sums one convolution, and the commonest way."""

import math
from dataclasses import dataclass, fields
from typing import Any

import torch

from ...api import BackendLike, plan_gemm
from ...isa import Atom
from ...runtime import PLAIN, Schedule
from ...spec import catalog
from ...support import round_up, whole_number
from ..profile import Kernel, schedule_of
from ..report import Tensor
from .unfolding import Blocks, Geometry, layout_of

_LINE = 128  # the bytes of channels that cuDNN's kernels load at once
_MOST_PADDING = 1024


@dataclass(frozen=True)
class ConvolutionOrder:
    """K runs through blocks of channels, within a block through the filter's taps, then through the block."""

    channel_block: int  # zeros fill the last block
    type: str  # what the factors are converted to. On most chips, f32 means plain multiply-adds.
    atom: str | None = None  # where it is not the architecture's usual one for the type
    schedule: Schedule = PLAIN
    tap_block: int = 1  # zeros fill each row of the filter to a multiple of this
    starts_from_bias: bool = False  # else the bias is added to the rounded result
    unsigned_zeros: bool = False  # whether a negative sum that rounds to zero is stored as +0

    @classmethod
    def of(cls, kernel: Kernel, weight: Tensor, type: str) -> "ConvolutionOrder":
        """From a profile, which holds texts."""

        def count(name: str, default: int, extent: int) -> int:
            text = str(kernel.get(name, default))
            return whole_number(int(text) if text.isdecimal() else text, f"The profile's {name}", most=extent)

        return cls(
            count("channel_block", weight.shape[1], weight.shape[1] + _MOST_PADDING),
            kernel.get("type", type),
            kernel.get("atom"),
            schedule_of(kernel),
            count("tap_block", 1, 16),
            *(str(kernel.get(name)).lower() == "true" for name in ("starts_from_bias", "unsigned_zeros")),
        )

    @property
    def kernel(self) -> Kernel:
        """For a profile."""
        own = {each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default}
        return {name: value for name, value in own.items() if name != "schedule"} | self.schedule.texts

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.channel_block, self.tap_block)

    def stored(self, result: Tensor) -> Tensor:
        return result.masked_fill_(result == 0, 0) if self.unsigned_zeros else result

    def atom_for(self, matrix: Tensor, arch: str, backend: BackendLike | None = None) -> Atom:
        if self.atom:
            return catalog.get_atom(self.atom, arch)
        return plan_gemm(matrix, matrix, arch=arch, type=self.type, backend=backend)


def usual_order(arch: Any, x: Tensor, weight: Tensor, geometry: Geometry, type: str) -> ConvolutionOrder:
    """For NVIDIA, what cuDNN 9.19 most often does on an H100."""
    channels, taps = weight.shape[1], math.prod(weight.shape[2:])
    if arch.vendor != "nvidia" or type == "f64":
        return ConvolutionOrder(channels, type)
    is_planar = layout_of(x, weight) == torch.contiguous_format
    if channels == 1 and geometry.groups > 1:  # PyTorch's own kernel starts from the bias, and cuDNN's does not
        suits_cudnn = type == "f16" and geometry.groups >= 32 and weight.shape[2:] in ((1, 1), (3, 3), (5, 5))
        return ConvolutionOrder(1, "f32", starts_from_bias=is_planar and not suits_cudnn)
    if type == "f32" or (channels <= 4 and _is_too_small_for_atoms(x, weight, geometry, type, is_planar)):
        return ConvolutionOrder(1 if is_planar else channels, "f32")
    if type == "tf32":
        has_old_kernel = arch.name != "sm90" or channels <= 4 or (is_planar and taps > 1 and channels < 128)
        rounding = "nearest_away" if has_old_kernel else "nearest_even"
        return ConvolutionOrder(min(_LINE // 4, channels), type, schedule=Schedule(rounding=rounding))
    if channels <= 4 and len(x) == 1 and not is_planar:
        return ConvolutionOrder(channels, type if type == "f16" else "f32")
    if (arch.name, type, *weight.shape, *geometry.stride) == ("sm90", "f16", 64, 3, 7, 7, 2, 2):  # ResNet's own kernel
        return ConvolutionOrder(4, type, "SM75_16x8x8_F32F16F16F32", tap_block=2, unsigned_zeros=True)
    return ConvolutionOrder(min(_LINE // 2, round_up(channels, 16)), type)


def _is_too_small_for_atoms(x: Tensor, weight: Tensor, geometry: Geometry, type: str, is_planar: bool) -> bool:
    """Of a layer that takes an image."""
    if list(geometry.stride) == list(weight.shape[2:]):  # it cuts the image into patches
        return is_planar and (type == "tf32" or len(weight) < 256)
    return len(x) == 1 if type == "tf32" else is_planar and x[:, 0].numel() < 4 * 224 * 224
