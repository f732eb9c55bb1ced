"""What a probe found."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arithmetic import Model
from ..atom import Atom, Evidence
from ..backends.base import Array
from ..codec import decode
from ..errors import UnsupportedError
from ..files import PathLike, write_atomically
from .writing import parameters, spec_text


@dataclass(frozen=True, repr=False)
class Discovery:
    closest: Atom  # the probed atom with the best model found
    source: str  # what was probed, in words
    compared: int  # outputs; for a model that fits, all were drawn after it was chosen
    mismatches: int  # among those
    counterexamples: dict[str, Array]  # codes, one row for each: a, b, c, any scales, observed and predicted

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
        counts = {"fits": self.fits, "compared": self.compared, "mismatches": self.mismatches}
        return {"atom": atom.name, "arch": atom.arch, "source": self.source, **counts, **verdict}

    def __repr__(self) -> str:
        atom = self.closest
        words = textwrap.fill(atom.implementation.model.describe(), 100, initial_indent="  ", subsequent_indent="  ")
        kind = f"kind {parameters(atom)['kind']}"
        if self.fits:
            return (
                f"{atom.name} on {self.source} is of {kind}:\n{words}\n"
                f"Confirmed on {self.compared:,} fresh outputs, with no bit different. Evidence: {self.evidence}."
            )
        return (
            f"No model fits {atom.name} on {self.source}. The closest, of {kind}, misses {self.mismatches:,} of "
            f"{self.compared:,} outputs:\n{words}\nThe simplest of those: {self._first_counterexample()}"
        )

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
