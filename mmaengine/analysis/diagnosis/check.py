"""A kernel's result checked against a model, and the message when it fails."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...numerics import FloatFormat
from ...runtime import Array
from ...support import columns, number, share, wrapped
from ..bounds.proven import folded_bound
from ..differences.comparison import explanation_of
from ..differences.report import model_line
from ..exact import Truth, truth_of
from ..matching.families import families_like
from ..matching.search import search
from ..observed import Observed
from ..problem import Inputs, Problem, Side, distance
from .narrow_sums import find_narrow_sums
from .noise import rms
from .slips import recognise
from .verdict import Verdict

_LEAST_NARROW_ERROR = 2.0**-14  # relative; 16-bit partial sums leave more


@dataclass(frozen=True)
class Check:
    problem: Problem
    side: Side  # with the result's type
    actual: Observed
    _bounds: dict[str, Array] = field(default_factory=dict)
    _verdicts: dict[str, Verdict] = field(default_factory=dict)

    @classmethod
    def of(cls, actual: Any, problem: Problem, side: Side, name: str = "actual") -> "Check":
        observed = Observed.of(actual, name, problem)
        return cls(problem, observed.storing(side), observed)

    @cached_property
    def truth(self) -> Truth:
        return truth_of(self.problem, self.side)

    @cached_property
    def expected(self) -> Observed:
        return self.actual.like(self.problem, self.side)

    def bound(self, order: str) -> Array:
        """The proven one, in the result's shape."""
        return self.problem.folding.unfold(self._bound(order))

    def _bound(self, order: str) -> Array:
        if order not in self._bounds:
            self._bounds[order] = folded_bound(self.problem, self.side, order)
        return self._bounds[order]

    def _verdict(self, order: str) -> Verdict:
        if order not in self._verdicts:
            self._verdicts[order] = Verdict(self.problem, self.side, self.actual, self.truth, order)
        return self._verdicts[order]

    def _beyond(self, order: str) -> Array:
        """The proven bound."""
        bound = self._bound(order)
        return ~(abs(self.truth.error_of(self.actual.values)) <= bound) & np.isfinite(bound)

    def _is_within(self, order: str) -> bool:
        return not self._beyond(order).any() and self._verdict(order).passes

    @np.errstate(all="ignore")
    def bitwise_failure(self) -> str | None:
        unlike = self.actual.unlike(self.expected)
        if not unlike.any():
            return None
        worst = np.argmax(np.where(unlike, distance(self.actual.values, self.expected.values), -1))
        sentences = [f"The bits differ from {self.side}'s in {share(int(unlike.sum()), unlike.size, 'output')}."]
        if (beyond := self._beyond("stated")).any():
            sentences.append(f"The error exceeds the proven bound in {beyond.sum():,}.")
        elif not self._verdict("stated").passes:
            sentences.append(self._excess("stated"))
        elif np.isfinite(self._bound("stated")[unlike]).all():
            sentences.append("Every error is within the proven bound, as it would be with other arithmetic.")
        return self._message(sentences, int(worst), "stated")

    @np.errstate(all="ignore")
    def bound_failure(self, order: str) -> str | None:
        """Why the result cannot be accepted: it is wrong, or nothing shows that it is right."""
        beyond = self._beyond(order)
        if not beyond.size:
            return None
        if beyond.any():
            many, whose = share(int(beyond.sum()), beyond.size, "output"), f"{self.side}'s bound"
            sentences = [f"The error exceeds {whose}{' for any order' if order == 'any' else ''} in {many}."]
            errors = abs(self.truth.error_of(self.actual.values)) / self._bound(order)
            worst = np.argmax(np.where(beyond, np.nan_to_num(errors, nan=np.inf), -1))
        elif not (verdict := self._verdict(order)).passes:
            sentences, worst = [self._excess(order)], np.argmax(np.nan_to_num(verdict.errors / verdict.noise.limit))
        else:
            doubt = self._doubt(order)
            return doubt and "\n".join([*wrapped(doubt), f"  model: {model_line(self.side)}"])
        if order != "any" and self._is_within("any") and not self._doubt("any"):
            sentences.append('It passes with order="any".')
        return self._message(sentences, int(worst), order)

    def _excess(self, order: str) -> str:
        verdict, whose = (
            self._verdict(order),
            f"correct results on {self.side}{' in any order' if order == 'any' else ''}",
        )
        if (count := np.count_nonzero(verdict.errors > verdict.noise.limit)) > 0:
            return f"The error exceeds that of {whose} in {share(int(count), verdict.errors.size, 'output')}."
        if verdict.noise.admits(verdict.errors):
            return f"The outputs have fewer significant bits than {whose}, as after partial sums in a narrow type."
        return f"The rms error is {verdict.noise.level(verdict.errors):.2g} times that of {whose}."

    def _doubt(self, order: str) -> str | None:
        """Why an error of the usual size is not enough."""
        verdict = self._verdict(order)
        if verdict.unknown_overflows:
            many = share(verdict.unknown_overflows, self.actual.codes.size, "output")
            return (
                f"Undecidable: the result is infinite or NaN in {many} whose sums overflow in some orders of K and "
                "not in others. Scale the inputs down."
            )
        if name := verdict.narrow_inputs():
            return f"The errors are small, but they are those of inputs rounded to {name}."
        if not verdict.is_certain:
            if rms(verdict.errors / verdict.noise.scale) > _LEAST_NARROW_ERROR and self._narrow_sums:
                return self._narrow_sums
            hidden = verdict.hidden_mistake()
            if hidden and not search(self.problem, self.actual, [(self.side.atom,)], self.side):
                return (
                    f"Undecidable: on these inputs, correct results on {self.side} err enough to hide {hidden}, and no "
                    "schedule that was tried gives these bits. Give the kernel's schedule, or test it with a shorter "
                    "K, more outputs or inputs of both signs."
                )
        # tf32 is stored as float32, so the arrays do not say which of the two is meant.
        if self.side.type_is_implied and getattr(self.side.kernel.operands["a"].format, "padding_bits", 0) > 0:
            given, taken = self.problem.inputs(self.side), self.side.atom.types[1]
            unrounded = given._replace(c=verdict.inputs.c)
            if not Verdict(self.problem, self.side, self.actual, self.truth, order, unrounded).passes:
                return (
                    f"Ambiguous: the result is right if the kernel is meant to take its inputs as {taken}, and wrong "
                    f'if it is meant to keep their precision. If {taken} is meant, pass type="{taken}".'
                )
        return None

    @cached_property
    def _narrow_sums(self) -> str | None:
        is_float = isinstance(self.side.unrounded.result, FloatFormat) and not self.side.kernel.instruction
        return find_narrow_sums(self.problem, self.side, self.actual) if is_float else None

    def _message(self, sentences: list[str], worst: int, order: str) -> str:
        slip, remarks = self._slip(worst, order)
        named = [line for sentence in (slip, *remarks) if sentence for line in wrapped(sentence)]
        sections = [
            [*wrapped(" ".join(sentences)), *named, f"  model: {model_line(self.side)}"],
            self._element(worst, order),
        ]
        sections += [] if slip else self._other_arithmetic(worst)
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _element(self, at: int, order: str) -> list[str]:
        exact = Truth(*(part.flat[at] for part in self.truth))
        digits = 17 if self.actual.format.bits > 32 else 12
        rows = [("exact", number(exact.high, digits), "", f"bound {self._bound(order).flat[at]:.3g}")]
        for label, result in (("actual", self.actual), (str(self.side), self.expected)):
            value, bits = result.values.flat[at], result.format.bits
            code = f"{result.codes.flat[at]:#0{2 + bits // 4}x}"
            rows.append((label, number(value, 17 if bits > 32 else 9), code, f"error {exact.error_of(value):+.3g}"))
        return [f"Worst output, {self.problem.index('d', at)}:", *columns(rows)]

    def _slip(self, worst: int, order: str) -> tuple[str | None, list[str]]:
        """In the matrix of the batch that has the worst output."""
        if self._is_within(order):
            return None, []
        if not self.actual.values.any():
            return "The result is all zeros: perhaps it was never written.", []
        for narrow in self.actual.narrower():
            if Check(self.problem, narrow.storing(self.side), narrow)._is_within(order) and not self._narrow_sums:
                name = narrow.format.name
                return (
                    f'The result is right but for a rounding to {name}. If that is meant, pass out_type="{name}".',
                    [],
                )
        verdict, where = self._verdict(order), self.problem.matrix(worst)
        actual, exact = self.actual.values[where][0], verdict.exact.high[where][0]
        tolerance = verdict.noise.limit[where][0] + abs(np.nan_to_num(exact)) * getattr(self.side.result, "eps", 0) / 2
        both = (verdict.inputs, self.problem.inputs(self.side))
        taken, given = (Inputs._make(x[0] for x in inputs.take(*where)) for inputs in both)
        slip, remarks = recognise(actual, exact, tolerance, taken, given)
        if (slip or remarks) and actual.size < self.actual.codes.size:
            remarks.append(
                f"That is in matrix {', '.join(map(str, self.problem.place('d', worst)[:-2]))} of the batch."
            )
        return slip or self._narrow_sums, remarks

    def _other_arithmetic(self, worst: int) -> list[list[str]]:
        try:
            found = search(self.problem, self.actual, families_like(self.side.atom), self.side)
        except UnsupportedError:  # no other atom gives a result of this type
            return []
        if not found:
            return [["No other architecture, input rounding or schedule that was tried gives these bits."]]
        best = min(found.matches, key=lambda match: self.side.atom.arch not in match.archs)
        atom = next((atom for atom in best.atoms if atom.arch == self.side.atom.arch), best.side.atom)
        sides = (replace(best.side, atom=atom, label="actual"), self.side)
        why = explanation_of(replace(self.problem, lenient=True), sides, self.problem.place("d", worst))
        return [str(replace(found, matches=(best._replace(side=sides[0]),))).splitlines(), *why.reasons()]
