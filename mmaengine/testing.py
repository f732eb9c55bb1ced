"""Assertions for tests of GEMM kernels. A failure says what went wrong, and why where that can be told."""

import warnings
from typing import Any

from .analysis.bound import Order
from .analysis.diagnosis import Check
from .analysis.observed import Observed
from .analysis.sides import posed
from .analysis.words import counted
from .atom import Atom
from .errors import ArgumentError
from .formats import Format

__all__ = ["assert_bitwise", "assert_within_bound"]


def assert_bitwise(
    actual: Any,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    **options: Any,
) -> None:
    """Assert that `actual` has every bit of `gemm` with the other arguments, such as `arch="H100"`.

    `options` are `gemm`'s rounding, schedule and scales. If `actual` has a narrower type than the accumulator, such
    as bfloat16, the model's result is rounded to nearest even first.
    """
    __tracebackhide__ = True
    if failure := _check(actual, a, b, c, atom, arch, type, **options).bitwise_failure():
        raise AssertionError(failure)


def assert_within_bound(
    actual: Any,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    atom: str | Atom | None = None,
    arch: str | None = None,
    type: str | Format | None = None,
    order: Order = "stated",
    **options: Any,
) -> None:
    """Assert that each output of `actual` lies within `error_bound`, with the other arguments, of the exact result.

    Pass `order="any"` for a kernel whose order of K you do not know. If `actual` has a narrower type than the
    accumulator, the bound grows by one rounding to nearest. Where the exact result is not finite, `actual` must not be.
    """
    __tracebackhide__ = True
    check = _check(actual, a, b, c, atom, arch, type, **options)
    if failure := check.bound_failure(order):
        raise AssertionError(failure)
    if unchecked := check.unbounded(order):
        message = f"{counted(unchecked, check.actual.codes.size, 'output')} may overflow, so no bound checks them."
        warnings.warn(message, stacklevel=2)


def _check(
    actual: Any,
    a: Any,
    b: Any,
    c: Any,
    atom: str | Atom | None,
    arch: str | None,
    type: str | Format | None,
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    **scales: Any,
) -> Check:
    for name in scales.keys() - {"scale_a", "scale_b"}:
        raise ArgumentError(f"There is no option {name}. Known: rounding, promote_every, split_k, scale_a, scale_b.")
    problem, side = posed({"a": a, "b": b, "c": c, **scales}, atom, arch, type, rounding, promote_every, split_k)
    return Check(problem, side, Observed.of(actual, "actual", problem))
