"""What a probe found."""

import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..arithmetic import Model
from ..atom import Atom, Evidence
from ..backends.base import Array
from ..codec import decode
from ..errors import UnsupportedError
from ..files import PathLike, write_atomically
from .cases import Dots
from .writing import parameters, spec_text

_MOST_COUNTEREXAMPLES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    closest: Atom  # the probed atom with the best model found
    source: str  # what was probed, in words
    compared: int  # outputs; for a model that fits, all were drawn after it was chosen
    any_nan: bool
    _failed: Dots  # those that the model gets wrong
    _observed: Array
    _predicted: Array

    @property
    def mismatches(self) -> int:
        return len(self._observed)

    @cached_property
    def counterexamples(self) -> dict[str, Array]:
        """Codes, with a row for each and the simplest first: a, b, c, any scales, observed and predicted."""
        given = {role: codes for role, codes in self._failed._asdict().items() if codes is not None}
        rows = {role: codes[:, :, 0] if role.endswith("b") else codes[:, 0] for role, codes in given.items()}
        rows |= {"c": self._failed.c.ravel(), "observed": self._observed, "predicted": self._predicted}
        unit = self.closest.arithmetic
        terms = ((decode(unit.a, rows["a"]) != 0) & (decode(unit.b, rows["b"]) != 0)).sum(axis=1)
        order = np.argsort(terms, kind="stable")[:_MOST_COUNTEREXAMPLES]
        return {name: codes[order] for name, codes in rows.items()}

    @property
    def fits(self) -> bool:
        return not self.mismatches

    @property
    def atom(self) -> Atom:
        """The probed atom with the model that fits, ready for `mma` and `gemm`."""
        if not self.fits:
            raise UnsupportedError(str(self))
        return self.closest

    @property
    def model(self) -> Model:
        return self.atom.implementation.model

    @property
    def evidence(self) -> Evidence:
        return self.closest.evidence

    def spec(self, name: str) -> str:
        """The text of a spec that loads as the atom `name`."""
        return spec_text(self.atom, name)

    def save(self, path: PathLike, name: str) -> None:
        text = self.spec(name)
        with write_atomically(path) as file:
            file.write(text.encode())

    def save_counterexamples(self, path: PathLike) -> None:
        """As .npz: the arrays of `counterexamples`, the atom's name and the format's version."""
        header: dict[str, Any] = {"version": 1, "atom": self.closest.name, "source": self.source}
        with write_atomically(path) as file:
            np.savez_compressed(file, **header, **self.counterexamples)

    def summary(self) -> dict[str, Any]:
        """For JSON."""
        atom = self.closest
        verdict = {"model": parameters(atom), "evidence": self.evidence} if self.fits else {"closest": parameters(atom)}
        counts = {"fits": self.fits, "compared": self.compared, "mismatches": self.mismatches, "any_nan": self.any_nan}
        return {"atom": atom.name, "arch": atom.arch, "source": self.source, **counts, **verdict}

    def __repr__(self) -> str:
        atom, kind = self.closest, parameters(self.closest)["kind"]
        words = textwrap.fill(atom.implementation.model.describe(), 100, initial_indent="  ", subsequent_indent="  ")
        if self.fits:
            return (
                f"{atom.name} on {self.source} is of kind {kind}:\n{words}\nConfirmed on {self.compared:,} fresh "
                f"outputs, with no bit different{' but in NaNs' * self.any_nan}. Evidence: {self.evidence}."
            )
        return (
            f"No model fits {atom.name} on {self.source}. The closest is of kind {kind}:\n{words}\n"
            f"It misses {self.mismatches:,} of {self.compared:,} outputs. The simplest: "
            f"{self._first_counterexample()}{self._pattern()}"
        )

    def _pattern(self) -> str:
        observed, predicted = (decode(self.closest.arithmetic.d, codes) for codes in (self._observed, self._predicted))
        nans, zeros = (
            np.count_nonzero(np.isnan(observed) & np.isnan(predicted)),
            np.count_nonzero(observed == predicted),
        )
        about_nans = f"\nOf the misses, {nans:,} are only in a NaN's bits, which --any-nan (any_nan=True) overlooks."
        return about_nans * bool(nans) + f"\nOf the misses, {zeros:,} are only in the sign of a zero." * bool(zeros)

    def _first_counterexample(self) -> str:
        def values(name: str, role: str) -> list[Any]:
            return decode(self.closest.operands[role].format, self.counterexamples[name][:1]).ravel().tolist()

        def result(name: str) -> str:
            return f"{values(name, 'd')[0]!r} ({self.counterexamples[name][0]:#x})"

        pairs = enumerate(zip(values("a", "a"), values("b", "b"), strict=True))
        terms = [f"{x!r} * {y!r} (k = {k})" for k, (x, y) in pairs if x * y != 0]
        scales = "".join(f", {role} {values(role, role)}" for role in self.counterexamples if "scale" in role)
        total = " + ".join([*terms, f"{values('c', 'c')[0]!r} (C)"])
        return f"{total}{scales} gave {result('observed')}, not {result('predicted')}."
