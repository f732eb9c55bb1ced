"""What `identify` found, as text and as data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..atom import Atom
from .problem import Side
from .words import columns, counted, listed, wrapped

_SHOWN = 8


class Candidate(NamedTuple):
    """One arithmetic with one input rounding and schedule, and how near it comes."""

    side: Side
    atoms: tuple[Atom, ...]  # one for each architecture that has this arithmetic
    differing: int
    max_difference: float

    @property
    def archs(self) -> tuple[str, ...]:
        return tuple(atom.arch for atom in self.atoms)

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments with which `gemm` gives these bits."""
        return self.side.options


@dataclass(frozen=True, repr=False)
class Identification:
    """True if something reproduces every bit."""

    matches: tuple[Candidate, ...]
    nearest: tuple[Candidate, ...]  # where nothing matches; the nearest first
    outputs: int
    k: int
    tried: int
    stored_as: str | None  # the observed type, where the models' results were rounded to it

    def __bool__(self) -> bool:
        return bool(self.matches)

    @property
    def best(self) -> Candidate:
        return (self.matches or self.nearest)[0]

    def __repr__(self) -> str:
        rounded = f" once rounded to {self.stored_as}" * bool(self.stored_as)
        if not self.matches:
            lines = [
                f"None of {self.tried:,} combinations of arithmetic, rounding and schedule gives these bits. Nearest:"
            ]
        elif len(self.matches) == 1:
            lines = [f"This reproduces all {self.outputs:,} outputs bit for bit{rounded}:"]
        else:
            lines = wrapped(
                f"{len(self.matches)} kinds of arithmetic reproduce all {self.outputs:,} outputs bit for bit{rounded}; "
                "these inputs do not tell them apart:"
            )
        for candidate in (self.matches or self.nearest)[:_SHOWN]:
            lines += ["", *self._describe(candidate)]
        return "\n".join(lines + ["", f"And {len(self.matches) - _SHOWN} more."] * (len(self.matches) > _SHOWN))

    def _describe(self, candidate: Candidate) -> list[str]:
        side, parts = candidate.side, candidate.side.parts(self.k)
        archs = [f"{_called(atom)}, {atom.evidence})" for atom in candidate.atoms]
        inputs = f"rounded to {side.atom.types[1]} ({side.rounding})" if side.rounding else f"as {side.atom.types[1]}"
        schedule = "one accumulator, in rising k"
        if parts:
            schedule = f"{len(parts)} parts of {parts[0].stop} k, each from zero, added in order"
            schedule = schedule if len(parts) > 1 else "the products from zero, and C added last"
        call = ", ".join(f"{key}={value!r}".replace("'", '"') for key, value in candidate.options.items())
        rows = [("runs on", listed(archs)), ("inputs", inputs), ("schedule", schedule), ("gemm with", call)]
        if candidate.differing:
            missed = counted(candidate.differing, self.outputs, "output")
            rows.append(("differs in", f"{missed}, by up to {candidate.max_difference:.3g}"))
        return columns(rows)

    def as_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""

        def plain(candidate: Candidate) -> dict[str, Any]:
            figures = {"differing": candidate.differing, "max_difference": candidate.max_difference}
            return {"options": candidate.options, "evidence": {x.arch: x.evidence for x in candidate.atoms}, **figures}

        found = {name: list(map(plain, getattr(self, name))) for name in ("matches", "nearest")}
        return {**found, "outputs": self.outputs, "tried": self.tried, "stored_as": self.stored_as}


def _called(atom: Atom) -> str:
    aliases = atom.implementation.architecture.aliases
    return f"{atom.arch} ({next((name for name in aliases[1:] if name[-1].isdigit()), (*aliases, atom.vendor)[0])}"
