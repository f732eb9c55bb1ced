"""`identify`: which architecture, input rounding and schedule give a result, or a function's results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...api import gather, home_of, plan_kernel, selected
from ...errors import ArgumentError, OperandTypeError, UnsupportedError
from ...isa import FACTORS, SCALE_OF
from ...numerics import FloatFormat, Format
from ...runtime import HOST, PIECES, Schedule
from ...spec.catalog import get_format
from ...support.progress import shown_on_a_terminal
from ..observed import Observed
from ..problem import Problem, Side
from . import candidates
from .candidates import Options
from .families import Family, distinct_arithmetic, types_of
from .report import Identification
from .search import search
from .spine import rank_ks, schedules_for
from .subject import Draws, Subject

_MOST_ROUNDS = 2  # of finding a function's order, and then confirming it


@shown_on_a_terminal()
def identify(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    observed: Any,
    among: str | Sequence[str] | None = None,
    decimals: int | None = None,
    **arguments: Any,
) -> Identification:
    """Search the architectures, input roundings and schedules for those whose A @ B + C is `observed`, bit for bit.

    `observed` may have a narrow type, such as bfloat16, or hold values that were printed to some `decimals`. It may
    also be a function `(a, b)`, or `(a, b, c)`, which is then called on other values in arrays like these. `among`
    limits the architectures. The other arguments are `gemm`'s, for what you know: `type`, scales, `index`, `bias`,
    `alpha` and `beta`. Print what this returns.
    """
    alpha = arguments.get("alpha", getattr(arguments.get("schedule"), "alpha", None))
    given, type, known = gather(a, b, c, arguments)
    for name in arguments:
        raise ArgumentError(f"identify takes no {name}. To limit the architectures, pass among=.")
    if decimals is not None and not (isinstance(decimals, int) and 0 <= decimals <= 50):
        raise ArgumentError(f"decimals is {decimals!r}; expected a whole number from 0 to 50.")
    archs = [among] if isinstance(among, str) else among
    if callable(observed):
        with selected(home_of(given)):
            found = _of_function(observed, given, type, known, archs)
    else:
        found = _first_found(_attempts(given, observed, type, known, archs, decimals))
    # Quantized operands bring their tensors' scales into alpha, and will bring them again to `gemm`.
    return found if all(getattr(x, "tensor_scale", None) is None for x in (a, b)) else found.having(alpha=alpha)


def _first_found(attempts: Iterator[Identification]) -> Identification:
    """Or else the nearest."""
    best = next(attempts)
    while not best and (found := next(attempts, None)) is not None:
        best = min(best, found, key=lambda each: each.best.differing)
    return best


def _attempts(
    given: dict[str, Any],
    observed: Any,
    type: Any,
    known: Schedule,
    archs: Sequence[str] | None,
    decimals: int | None = None,
    hints: Callable[[Side], list[Options]] = lambda side: [],
) -> Iterator[Identification]:
    for problem, side, families in _readings(given, type, known, archs):
        result = Observed.of(observed, "observed", problem)
        printed = result.as_printed(decimals)
        if decimals is not None and printed is None:
            raise ArgumentError("decimals is given, but observed holds integers.")
        forms = [result] if printed is None else [printed] if decimals is not None else [result, printed]
        forms = [each for form in forms for each in (form, *form.narrower())]
        if printed is not None and (result.values.astype(np.float32) != result.values).any():
            forms.sort(key=lambda form: form.printed is None)  # short decimals are hardly ever float64 results
        is_known = (known.alpha, known.beta) != (None, None) or not result.codes.size
        epilogues = [] if is_known else candidates.epilogues(problem, side, result)
        # Values that all fit a narrow type come from plain inputs, or else were stored in it.
        fits_narrow = any(form.format.bits == 16 for form in forms)
        for form in forms:
            orders, plain_only = hints(form.storing(side)), fits_narrow and form.format.bits > 16
            for epilogue in epilogues or [{}]:
                yield search(problem, form, families, side.having(**epilogue), orders, plain_only)


def _readings(
    given: dict[str, Any], type: Any, known: Schedule, archs: Sequence[str] | None
) -> Iterator[tuple[Problem, Side, list[Family]]]:
    """With any scales taken by the instruction, and by the kernel."""
    named = type if isinstance(type, tuple) else (type or (known.pieces and PIECES[known.pieces].type),) * 2
    types = [
        (get_format(each).name,) if each else types_of(given[x], x) for x, each in zip(FACTORS, named, strict=True)
    ]
    has_scales = any(given[role] is not None for role in SCALE_OF.values())
    readings: dict[object, tuple[Problem, Side, list[Family]]] = {}
    refusal = None
    for scaled in (True, False) if has_scales else (False,):
        for atoms in distinct_arithmetic(types, archs, scaled, given["index"] is not None):
            try:
                kernel = plan_kernel(
                    given | {"c": None}, None, replace(known, pieces=None, accumulator=None), atoms[0], backend="cpu"
                )
                key = scaled, kernel.scale_block, scaled and kernel.operands["scale_a"].format, kernel.sparse_group
                if key not in readings:
                    problem, side = Problem.of(kernel, given), Side.of(kernel, known)
                    for role in problem.held.keys() & SCALE_OF.values():
                        problem.codes(side, role)
                    readings[key] = problem, side, []
                readings[key][2].append(atoms)
            except (ArgumentError, OperandTypeError, UnsupportedError) as error:  # such as scales of another kind
                refusal = refusal or error
    if not readings:
        where = "No architecture" if archs is None else f"None of {', '.join(archs)}"
        raise refusal or UnsupportedError(f"{where} has an atom for {types[0][0]} times {types[1][0]}. Pass type=.")
    yield from readings.values()


def _of_function(
    function: Callable[..., Any], given: dict[str, Any], type: Any, known: Schedule, archs: Sequence[str] | None
) -> Identification:
    subject = Subject(function, given, type if isinstance(type, str | Format) else None)
    archs = archs or ([own] if (own := subject.home.memory.arch()) else None)
    if not all(isinstance(fmt, FloatFormat) for fmt in subject.formats.values()) or 0 in (
        subject.m,
        subject.n,
        subject.k,
    ):
        d = subject.call({role: x for role, x in given.items() if x is not None}).to(HOST)
        return _first_found(_attempts(given, d.codes.view(d.dtype).reshape(_result_shape(subject)), type, known, archs))
    ranks = rank_ks(subject)

    def hints(side: Side) -> list[Options]:
        types = candidates.narrow_sums(side)
        for last in candidates.narrow_products(side) if subject.held.keys() & {"c", "bias"} else ():
            types += [last, types[0] | last]
        return [] if ranks is None else list(schedules_for(ranks, types))

    likeliest = {} if ranks is None else next(schedules_for(ranks, []))
    part = likeliest.get("split_every", subject.k)
    draws = subject.draws(part)
    for _ in range(_MOST_ROUNDS):
        found = _first_found(
            _attempts(dict.fromkeys(given) | draws.given, draws.result, type, known, archs, None, hints)
        )
        if not found or draws.irregular:
            break
        fresh = subject.draws(part)
        problem = Problem.of(found.best.side.kernel, fresh.given)
        result = Observed.of(fresh.result, "observed", problem)
        if not fresh.irregular and not result.unlike(result.like(problem, found.best.side)).any():
            return replace(found, confirmed=fresh.result.size)
        draws = Draws.joined([draws, fresh])
    return replace(found, matches=(), nearest=found.matches or found.nearest, irregular=draws.irregular)


def _result_shape(subject: Subject) -> tuple[int, ...]:
    return (*np.broadcast_shapes(*(x.codes.shape[:-2] for x in subject.held.values())), subject.m, subject.n)
