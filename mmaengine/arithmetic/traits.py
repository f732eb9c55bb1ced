"""What a model does, in terms that all kinds share. Analyses read these, and never a kind's parameters."""

from typing import Literal, NamedTuple

from ..numerics import Format, Rounding

# The ways in which a model can lose bits. `Kind.without` takes one away.
Habit = Literal["flushed subnormal", "short accumulator", "rounding", "group size", "alignment", "adder"]


class Traits(NamedTuple):
    accumulator: Format  # of the formats that sums pass through, the first to overflow
    group: int = 1  # the products that share a rounding
    interleave: int | None = None  # runs of this many k go to the steps in turn
    stride: int = 1  # between the k of one step
    chains: int = 1  # separate sums, to which the products go in turn
    k_order: tuple[int, ...] = ()  # of each run of this many k, if they do not rise
    c_last: bool = False
    rounding: Rounding = "nearest_even"  # of each sum
    narrowing: Rounding | None = None  # of f32 sums to D
    short_sum: int | None = None  # the fraction bits that the running sum keeps, if fewer than its format has
    widths: tuple[int, ...] = ()  # the bits that its adders keep below their leading ones
    floor: int | None = None  # terms are aligned to at least this exponent
    flushes_inputs: bool = False
    flushes_sums: bool = False
    saturates: bool = False
    xors: bool = False  # it counts the k at which two bits differ, in place of their products
    exact_with_signs: bool = True  # whether a sum of small whole numbers is exact even where their signs differ
    nan_by_side: bool = False  # whether a NaN result can depend on which factor is A
    adder: str = ""  # what is peculiar in how it adds, as a phrase

    @property
    def grouping(self) -> tuple[object, ...]:
        """All that says which terms meet, and when."""
        return self.group, self.interleave, self.stride, self.chains, self.k_order, self.c_last
