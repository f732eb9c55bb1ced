"""A library: everything that a set of spec files defines. Once built it never changes, so threads can share it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from .definitions import Definitions
from .entry import Entry
from .family import Family
from .faults import FaultySpecError, Report, StrictReport, fault_at, where
from .lint import lint, lint_aliases
from .records import SpecFile
from .source import Node, Table, Text, parse
from .typed import INVALID, convert, fields_of, items_of, type_info

MAX_ATOMS = 5000  # in one file
MAX_WEIGHT = 2_000_000  # values in one file once its families are written out


def name_key(name: str) -> str:
    return "".join(name.split()).lower()


class Library:
    def __init__(self, base: "Library | None" = None) -> None:
        self.definitions: Definitions = base.definitions.copy() if base else Definitions()
        self.entries: dict[str, Entry] = dict(base.entries) if base else {}
        self._contents: dict[Family, bytes] = dict(base._contents) if base else {}

    def origin(self, entry: Entry) -> bytes:
        """The content of the file that defines an entry."""
        return self._contents[entry.source]

    @cached_property
    def aliases(self) -> dict[str, list[Entry]]:
        """An alias may fit several atoms, as a mnemonic does across generations."""
        found: dict[str, list[Entry]] = {}
        for entry in self.entries.values():
            for key in dict.fromkeys(map(name_key, () if entry.aliases is INVALID else entry.aliases)):
                found.setdefault(key, []).append(entry)
        return found

    def extended(self, files: Mapping[Path, bytes], trusted: bool = False) -> "Library":
        """A new library with these files too. They may refer to each other in any order.

        Every atom is checked now, and every fault raised, unless the files are `trusted`.
        """
        library, report = Library(self), StrictReport() if trusted else Report()
        documents, unreadable = [], []
        for path, content in files.items():
            try:
                documents += [_sections(node, report) for node in parse(str(path), content, report)]
            except FaultySpecError as error:
                unreadable += error.faults
        if unreadable:  # what those files define is unknown, so the others cannot be judged
            raise FaultySpecError(list(dict.fromkeys(unreadable + report.faults)))
        for section, add in (
            ("architectures", library.definitions.add_architecture),
            ("formats", library.definitions.add_format),
            ("models", library.definitions.add_model),
        ):
            for document in documents:
                for node in _section(document, section):
                    add(node, report)
        families = _families(documents, report, trusted)
        library._contents |= {family: files[Path(family.template.mark.name)] for family in families}
        added = [Entry(family, member, library.definitions) for family in families for member in family.members()]
        for entry in added:
            library._add(entry, report)
        if not trusted:
            for entry in added:
                lint(entry, report)
            lint_aliases(library, report)
        report.raise_faults()
        return library

    def _add(self, entry: Entry, report: Report) -> None:
        if entry.name is INVALID or (holder := self.entries.setdefault(entry.name.lower(), entry)) is entry:
            return
        if holder.source is entry.source:
            message = f"Several members of this family are called {entry.name}. Put every name under `for` into it."
        else:
            message = f"The atom {holder.name} already exists, from {where(holder.name)}. Choose another name."
        report.add(entry.name, message, "clash")


def _sections(node: Node, report: Report) -> Table:
    info = type_info(SpecFile)
    sections = fields_of(node, info, "The spec", report)
    if version := sections.get(Text("version"), None):
        convert(version, info.fields[0].type, "The version that this mmaengine reads", report)  # type: ignore[attr-defined]
    return sections


def _section(document: Table, name: str) -> list[Node]:
    return items_of(document.get(Text(name), Text()))


def _families(documents: list[Table], report: Report, trusted: bool) -> list[Family]:
    families = []
    totals: dict[str, tuple[int, int]] = {}
    for node in (node for document in documents for node in _section(document, "atoms")):
        family = Family(node, report)
        atoms, weight = totals.get(node.mark.name, (0, 0))
        atoms, weight = totals[node.mark.name] = atoms + family.size, weight + (0 if trusted else family.weight())
        if atoms > MAX_ATOMS or weight > MAX_WEIGHT:
            limit = f"{MAX_ATOMS:,} atoms" if atoms > MAX_ATOMS else f"{MAX_WEIGHT:,} values"
            message = (
                f"With this family written out, the file passes the limit of {limit}. Shorten `for`, or split the file."
            )
            raise FaultySpecError([*report.faults, fault_at(node, message)])
        families.append(family)
    return families
