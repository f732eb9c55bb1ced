"""From the parts of the keys, each with a softmax of its own, to the result."""

from typing import NamedTuple

from ...numerics import Cast
from ..memory import Array, Memory
from .softmax import Softmax


def threads_of_a_row(width: int) -> int:
    """Those that share a row's terms in a merge by logarithms. `width` is that of the kernel's tile."""
    return 32 if width % 128 == 0 else 16 if width % 64 == 0 else 8


class Part(NamedTuple):
    """For each row, the outputs that are not yet divided by the total weight, that total, and the largest score."""

    output: Array
    total: Array
    peak: Array


class Steps(NamedTuple):
    memory: Memory
    softmax: Softmax

    def apply(self, step: Cast, first: Array, *others: Array) -> Array:
        """The others broadcast to the first."""
        spread = (x if x.shape == first.shape else self.memory.xp.broadcast_to(x, first.shape) for x in others)
        return self.memory.apply(step, first, *spread)[0]

    def merged_in_turn(self, parts: list[Part]) -> Array:
        """As a running softmax takes blocks."""
        softmax, apply = self.softmax, self.apply
        (output, total, peak), *later = (x._replace(peak=apply(softmax.natural_peak, x.peak)) for x in parts)
        for part in later:
            new_peak = self.memory.xp.maximum(peak, part.peak)
            old, new = (apply(softmax.natural_decay, each, new_peak) for each in (peak, part.peak))
            output = apply(softmax.blended, output, old, part.output, new)
            total, peak = apply(softmax.blended, total, old, part.total, new), new_peak
        return apply(softmax.normalized, output, total)

    def merged_by_logarithms(self, parts: list[Part], width: int) -> Array:
        """Each part's own result counts by its share of the whole weight."""
        xp, softmax, apply = self.memory.xp, self.softmax, self.apply
        logs = xp.stack([apply(softmax.log_total, part.peak, part.total) for part in parts])
        peak = logs.max(0)
        terms = apply(softmax.exp_of_difference, logs, peak)
        threads = threads_of_a_row(width)
        sums = [apply(softmax.plain_sum, *terms[at::threads]) for at in range(min(threads, len(parts)))]
        shares = apply(softmax.exp_of_difference, logs, apply(softmax.log_of_all, peak, *sums))
        output = xp.zeros_like(parts[0].output)
        for part, share in zip(parts, shares, strict=True):
            output = apply(softmax.weighted, part.output, part.total, share, output)
        return output
