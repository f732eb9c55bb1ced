"""Finding the order of a real convolution, by trying candidates on a sample of its outputs."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch

from ...analysis.matching.identification import identify
from ...api import gemm
from ...runtime import Schedule
from ...spec import catalog
from ...support import ceil_div, round_up
from ..product import type_name
from ..report import Tensor
from .order import ConvolutionOrder
from .unfolding import Blocks, Geometry, Unfolded

_PLACES, _FILTERS = 32, 16  # of a sample
_MOST_PARTS = 20
_TILES = (64, 32)  # the k that kernels take at once
Real = Callable[[Tensor, Tensor, Tensor], Tensor]  # the library's result for an input, a filter and a bias


class _Sample(NamedTuple):
    """Some outputs of the first group, as a convolution with one output for each window and filter."""

    windows: Tensor
    filters: Tensor
    bias: Tensor
    result: Tensor

    def factors(self, blocks: Blocks) -> tuple[Tensor, Tensor]:
        rank = self.windows.dim() - 2
        unfolded = Unfolded(self.windows, self.filters, Geometry([1] * rank, [0] * rank, [1] * rank, 1), blocks)
        return unfolded.rows(torch.arange(len(self.windows), device="cpu"))[0], unfolded.filters[0]


def _draw(real: Real, x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, span: int, scale: float) -> _Sample:
    """Within each `span` of channels, products cancel in pairs. That leaves rounding error, which any type shows."""
    random, channels = torch.Generator(x.device).manual_seed(span), weight.shape[1]

    def like(tensor: Tensor) -> Tensor:
        normal = torch.randn(tensor.shape, generator=random, device=x.device)
        values = normal * torch.randint(-3, 4, tensor.shape, generator=random, device=x.device).exp2()
        values = (values.view(torch.int32) & -(1 << 11)).view(torch.float32)  # a quarter are ties for tf32
        return torch.empty_like(tensor).copy_(values * scale)

    x, weight, bias = like(x), like(weight), None if bias is None else like(bias) * (span == scale == 1)
    grouped = x.unflatten(1, (geometry.groups, channels))
    for start in range(0, channels, span) if min(span, channels) > 1 else ():
        shuffled = start + torch.randperm(min(span, channels - start), generator=random, device=x.device)
        half = len(shuffled) // 2
        these, those, odd = shuffled[:half], shuffled[half : 2 * half], shuffled[2 * half :]
        grouped[:, :, those], weight[:, those] = grouped[:, :, these], -weight[:, these]
        weight[:, odd] *= 2.0**-16
    result = real(x, weight, bias).movedim(1, -1).flatten(0, -2)
    places = torch.randperm(len(result), generator=random, device=x.device)[:_PLACES]
    filters = torch.randperm(len(weight) // geometry.groups, generator=random, device=x.device)[:_FILTERS]
    rows = Unfolded(x, weight, geometry, Blocks(1)).rows(places)[0].unflatten(1, weight.shape[1:])
    bias = None if bias is None else bias[filters].cpu()
    return _Sample(rows.cpu(), weight[filters].cpu(), bias, result[places][:, filters].cpu())


def _arithmetics(usual: ConvolutionOrder, type: str, arch: str) -> list[ConvolutionOrder]:
    """The atoms and roundings for factors of that type. Their blocks are the usual order's."""
    plain = ConvolutionOrder(usual.channel_block, type)
    if type == "tf32":
        modes = ("nearest_even", "nearest_away", "toward_zero")
        return [replace(plain, schedule=Schedule(rounding=mode)) for mode in modes]
    entries = [each for each in catalog.entries(arch, type=type) if not each.sparse_group]
    atoms = [each.on(arch) for each in entries if each.types == ("f32", type, type, "f32") and not each.scale_block]
    by_sums = {(atom.arithmetic.model, atom.arithmetic.period): atom.name for atom in reversed(atoms)}
    own = plain.atom_for(torch.empty(1, 1, dtype=torch.float64), arch).arithmetic
    return [plain, *(replace(plain, atom=name) for key, name in by_sums.items() if key != (own.model, own.period))]


def _cuts(channels: int, taps: int, block: int, narrow: str | None) -> Iterator[dict[str, Any]]:
    """Parts of K, and blocks of channels that several accumulators take in turn."""
    k, counts = round_up(channels, block) * taps, range(2, _MOST_PARTS + 1)
    for stripes in counts[: ceil_div(channels, block) - 2] if taps > 1 and channels > block else ():
        yield {"stripes": stripes, "stripe_length": block * taps}
    lengths = {round_up(ceil_div(k, count), tile): count for count in counts for tile in _TILES}
    for join in (None, "pairs", "halves"):
        for length in (each for each in lengths if each < k and (not join or 2 * each < k)):
            yield {"split_every": length, "join": join}
            if narrow and not join:
                yield from ({"split_every": length, name: narrow} for name in ("part_type", "total_type"))


def _candidates(usual: ConvolutionOrder, weight: Tensor, type: str, arch: str) -> Iterator[ConvolutionOrder]:
    """The likeliest first."""
    channels, taps = weight.shape[1], math.prod(weight.shape[2:])
    blocks = [*(size for size in (64, 32, 16, 8, 4, 128) if size <= round_up(channels, 16)), channels, 1]
    arithmetics = _arithmetics(usual, type, arch)
    yield usual
    for block in dict.fromkeys(blocks if taps > 1 else [channels]):
        yield from (replace(each, channel_block=block) for each in arithmetics)
        if block <= 4 and taps > 1:
            yield from (replace(each, channel_block=block, tap_block=2) for each in arithmetics)
        yield from (ConvolutionOrder(block, "f32", starts_from_bias=starts) for starts in (False, True))
    narrow = type_name(weight.dtype) if weight.itemsize == 2 else None
    for block in _TILES if taps > 1 else [channels]:
        for cut, each in itertools.product(_cuts(channels, taps, block, narrow), arithmetics):
            yield replace(each, channel_block=block, schedule=Schedule.of(each.schedule, cut))


def find_order(
    real: Real,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    geometry: Geometry,
    arch: str,
    usual: ConvolutionOrder,
    type: str,
) -> ConvolutionOrder | None:
    """`real` is called on other values, in tensors like these. `type` is the narrowest that it may convert them to."""
    spans = (32, weight.shape[1], 1)  # a part that is rounded hides its own order unless it cancels by itself
    samples = [_draw(real, x, weight, bias, geometry, span, 1) for span in spans]
    factors = cache(lambda at, blocks: samples[at].factors(blocks))

    def fits(order: ConvolutionOrder, at: int) -> bool:
        (a, b), (_, _, bias, result) = factors(at, order.blocks), samples[at]
        start = bias if order.starts_from_bias else None
        d = order.stored(gemm(a, b, start, atom=order.atom_for(a, arch), schedule=order.schedule).to(result.dtype))
        d = d if bias is None or order.starts_from_bias else d + bias
        return torch.equal(d.contiguous().view(torch.uint8), result.contiguous().view(torch.uint8))

    def identified() -> Iterator[ConvolutionOrder]:
        """A filter of one tap may be any kernel of the BLAS."""
        for at in (0, 1) if weight[0, 0].numel() == 1 else ():
            if found := identify(*factors(at, Blocks(weight.shape[1])), observed=samples[at].result, among=arch):
                side = found.best.side.having(out_type=None)
                yield ConvolutionOrder(
                    weight.shape[1], side.options.get("type", type), side.options.get("atom"), side.schedule
                )

    orders = itertools.chain(_candidates(usual, weight, type, arch), identified())
    found = next((order for order in orders if all(fits(order, at) for at in range(len(samples)))), None)
    if found is None or x.dtype != torch.float16:
        return found
    samples.append(_draw(real, x, weight, bias, geometry, 1, 2.0**-17))  # its results underflow
    other = replace(found, unsigned_zeros=not found.unsigned_zeros)
    return other if fits(other, -1) and not fits(found, -1) else found
