"""mmaengine list"""

import sys
from functools import cache
from typing import Annotated, Any, get_args

import typer

from ..errors import known_name
from ..isa import Evidence, Part, standing
from ..spec import catalog
from ..spec.entry import Entry
from ..spec.unmodelled import refuse_unmodelled
from ..support import counted, table
from .common import Arch, Json, print_json

GRADES: tuple[Evidence, ...] = get_args(Evidence)
Grades = tuple[tuple[str, Evidence, tuple[Part, ...]], ...]  # each architecture's, and the parts that it leaves out


def list_atoms(
    pattern: Annotated[str | None, typer.Argument(help="A name, part of one, or a glob such as 'SM90_64x8x*'.")] = None,
    arch: Arch = None,
    vendor: Annotated[str | None, typer.Option(help="nvidia, amd, intel or your own.")] = None,
    family: Annotated[str | None, typer.Option(help="Such as mma.sync, wgmma, mfma or matrix_mad.")] = None,
    type: Annotated[str | None, typer.Option(help="The type of A, B or the scales, such as bf16.")] = None,
    evidence: Annotated[str | None, typer.Option(help=f"Only this grade: {', '.join(GRADES)}.")] = None,
    json: Json = False,
) -> None:
    """List atoms, with the evidence for their arithmetic on each architecture."""
    chosen = None if arch is None else catalog.get_arch(arch).name
    grade = None if evidence is None else known_name("grade of evidence", evidence, GRADES)
    found = []
    for entry in catalog.entries(arch, vendor, family, type, pattern):
        grades = [
            (name, each.evidence, each.assumes)
            for name, each in entry.implementations.items()
            if (chosen == name or (chosen is None and not each.inferred)) and grade in (None, each.evidence)
        ]
        if grades:
            found.append((entry, tuple(grades)))
    if json:
        print_json([_facts(entry, grades) for entry, grades in found])
    elif found:
        print(table(("atom", "family", "MxNxK", "D,A,B,C", "evidence"), (_row(*pair) for pair in found)))
        assumed = sum("assumed" in _evidence(grades) for _, grades in found)
        caveat = f" Assumed: {assumed}. No source fixes those bits, so the hardware may differ." if assumed else ""
        if any(parts for _, grades in found for _, _, parts in grades):
            caveat += ' After "but for" come parts that are assumed; `mmaengine show` explains them.'
        if chosen is None:
            caveat += " A chip that is only like one of these is listed with --arch, which takes any card's name."
        print(f"{counted(len(found), 'atom')}.{caveat}", file=sys.stderr)
    else:
        refuse_unmodelled(pattern or "")
        print("No atom passes these filters.", file=sys.stderr)
        raise typer.Exit(1)


@cache
def _evidence(grades: Grades) -> str:
    archs: dict[str, list[str]] = {}
    for arch, grade, parts in sorted(grades, key=lambda each: GRADES.index(each[1])):
        archs.setdefault(standing(grade, parts), []).append(arch)
    return "; ".join(f"{words}: {' '.join(names)}" for words, names in archs.items())


def _row(entry: Entry, grades: Grades) -> tuple[str, ...]:
    m, n, k = entry.shape
    caveat = "" if entry.has_binding else " (model only)"
    return entry.name, entry.family, f"{m}x{n}x{k}", ",".join(entry.types), _evidence(grades) + caveat


def _facts(entry: Entry, grades: Grades) -> dict[str, Any]:
    return {
        "name": entry.name,
        "vendor": entry.implementations[grades[0][0]].architecture.vendor,
        "family": entry.family,
        "shape": entry.shape,
        "types": entry.types,
        "blocks": entry.blocks,
        "scale_block": entry.scale_block,
        "sparse_group": entry.sparse_group,
        "evidence": {arch: grade for arch, grade, _ in grades},
        "assumes": {arch: parts for arch, _, parts in grades if parts},
        "model_only": not entry.has_binding,
    }
