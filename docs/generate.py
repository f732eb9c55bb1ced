"""Writes the files that follow from specs/ and the spec records. Run it after changing either."""

import json
from collections.abc import Iterable
from pathlib import Path

from docs.schema import json_schema
from mmaengine.isa import EVIDENCE_WORDS, PART_WORDS
from mmaengine.spec import catalog
from mmaengine.spec.entry import Entry
from mmaengine.views import draw

ROOT = Path(__file__).parent.parent
PICTURES = {
    "nvidia": "SM80_16x8x16_F32BF16BF16F32",
    "amd": "RDNA4_16x16x16_F32F16F16F32",
    "intel": "XE_8x16x8_F32TF32TF32F32",
}
INTRODUCTION = """\
# Atoms and evidence

`python -m docs.generate` writes this page from `specs/`. `mmaengine list` names each of the {count:,} atoms, and
`mmaengine show ATOM` gives one atom's arithmetic and the source of its evidence.

A name reads `PREFIX_MxNxK_DABC`: the shape, then the types of D, A, B and C. It may end in `_SATURATE`, a number of
blocks (`_4B`), a wave size (`_W64`), a block scaling (`_MX`, `_MX16`, `_NV`), or the marks of
[sparse and 1-bit atoms](sparse.md).
Vendors' mnemonics, builtins and CuTe's types [work as names too](cards.md#instructions).
"""
ARCHITECTURES = """\
Any [card's name](cards.md) leads to one of these. One that is [like another](cards.md#chips-that-are-like-others) has
its atoms by inference, and is left out of the tables below.

"""
ASSUMED_PARTS = """\
A grade that reads "but for" leaves these parts out. They are guesses, so [`verify`](verifying.md#assumed-models) does
not hold a card to them. `atom.evidence` is the grade, and `atom.assumes` lists the parts.

"""


def table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def listed(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(values))


def shapes(entries: list[Entry]) -> str:
    """Long runs of N are shortened to their ends."""
    widths: dict[tuple[int, int], set[int]] = {}
    for m, n, k in sorted(entry.shape for entry in entries):
        widths.setdefault((m, k), set()).add(n)
    return listed(
        f"{m}x{n}x{k}"
        for (m, k), ns in widths.items()
        for n in (sorted(ns) if len(ns) < 4 else [f"({min(ns)} to {max(ns)})"])
    )


def evidence(entries: list[Entry]) -> str:
    found = [pair for entry in entries for pair in entry.implementations.items() if not pair[1].inferred]
    archs: dict[str, list[str]] = {}
    for arch, each in sorted(found, key=lambda pair: list(EVIDENCE_WORDS).index(pair[1].evidence)):
        archs.setdefault(each.standing.replace("assumed", "**assumed**"), []).append(arch)
    return "; ".join(f"{words}: {listed(names)}" for words, names in archs.items())


def vendor_table(vendor: str) -> str:
    """One row for the atoms of a family that have the same kind of operand and the same evidence."""
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in catalog.entries(vendor=vendor):
        fmt = catalog.get_format(entry.types[1])
        kind = "integer" if entry.types[0] == "s32" else "narrow" if fmt.bits <= 8 else str(fmt.bits)
        kind = "bits" if fmt.bits == 1 else kind
        form = (" with block scales" if entry.scale_block else "") + (", sparse" if entry.sparse_group else "")
        groups.setdefault((entry.family, kind, form, evidence([entry])), []).append(entry)
    rows = [
        (
            f"`{family}`",
            listed(name for entry in entries for name in entry.types[1:3]) + form,
            listed(entry.types[0] for entry in entries),
            shapes(entries),
            len(entries),
            grades + "; model only" * (not entries[0].has_binding),
        )
        for (family, _, form, grades), entries in sorted(
            groups.items(), key=lambda pair: (pair[0][0], pair[0][1] == "bits")
        )
    ]
    return table(["Family", "A and B", "D", "Shapes", "Atoms", "Evidence"], rows)


def atoms_page() -> str:
    architectures = [
        (
            f"`{arch.name}`",
            ", ".join(arch.aliases),
            "no model" if arch.no_model else len(catalog.entries(arch)),
            f"`{arch.like}`" if arch.like else "",
        )
        for arch in catalog.architectures()
    ]
    sections = {
        "Evidence": table(["Grade", "Meaning"], ((f"`{grade}`", words) for grade, words in EVIDENCE_WORDS.items())),
        "Assumed parts": ASSUMED_PARTS
        + table(["Part", "No source fixes"], ((f"`{part}`", words) for part, words in PART_WORDS.items())),
        "Architectures": ARCHITECTURES + table(["Name", "Also called", "Atoms", "Like"], architectures),
        **{vendor: vendor_table(vendor) for vendor in ("NVIDIA", "AMD", "Intel", "x86", "Arm")},
    }
    introduction = INTRODUCTION.format(count=len(catalog.entries()))
    return introduction + "".join(f"\n## {title}\n\n{body}" for title, body in sections.items())


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs/atoms.md": atoms_page(),
        ROOT / "specs/schema.json": json.dumps(json_schema(), indent=1) + "\n",
        **{ROOT / f"docs/images/{vendor}.svg": draw(atom).svg for vendor, atom in PICTURES.items()},
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
