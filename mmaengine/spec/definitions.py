"""What atoms refer to by name: architectures, formats and models."""

import dataclasses
import re
from copy import copy
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict, replace

from ..isa import Architecture, Evidence, Implementation
from ..numerics import BUILTIN_FORMATS, FloatFormat, Format, IntFormat
from .faults import FaultLog, quote
from .records import ArchitectureRecord, CardRecord, FloatRecord, FormatRecord, ModelRecord
from .reserved import SHARED_TARGETS, is_reserved
from .sections import GRADED
from .source import Node, Table, Text
from .typed import INVALID, convert, type_info, unknown

_FORMAT_ALIASES = {"half": "f16", "xf32": "tf32", "i32": "s32", "i8": "s8", "i4": "s4", "b1": "u1"}
_FORMAT_ALIASES |= {f"fp{bits}": f"f{bits}" for bits in (16, 32, 64)}


@lru_cache(1024)
def fold(name: str) -> str:
    """A name without case, spaces, - and _, so that `sm_90` is `SM90`."""
    return re.sub(r"[\s_-]+", "", name).lower()


class Definitions:
    """Each table is keyed by folded spellings. A faulty definition stands as INVALID, so that its uses pass quietly."""

    def __init__(self) -> None:
        self.architectures: dict[str, Architecture] = {}
        self.formats: dict[str, Format] = dict(BUILTIN_FORMATS)
        for fmt in BUILTIN_FORMATS.values():
            self.formats.setdefault(fold(str(fmt.dtype_name)), fmt)
        self.formats |= {alias: BUILTIN_FORMATS[name] for alias, name in _FORMAT_ALIASES.items()}
        self.models: dict[str, ModelRecord] = {}
        self.graded: dict[str, dict[str, Any]] = {section: {} for section in GRADED}
        self.cards: tuple[CardRecord, ...] = ()
        self.replaced: tuple[Architecture, ...] = ()  # the shipped ones whose place a user's has taken
        self._shipped: tuple[Any, ...] = ()
        self._type_names: dict[tuple[Text, ...], tuple[str, ...]] = {}
        self._implementations: dict[tuple[int, int, str], tuple[dict[str, Implementation], Any, Any]] = {}

    def copy(self) -> "Definitions":
        twin = copy(self)
        vars(twin).update({name: dict(table) for name, table in vars(self).items() if isinstance(table, dict)})
        twin.graded = {section: dict(table) for section, table in self.graded.items()}
        return twin

    def mark_as_shipped(self) -> None:
        self._shipped = (*self.architectures.values(), *self.formats.values(), *self.models.values())

    def _yields(self, table: dict[str, Any], key: str, what: str) -> bool:
        """Whether a spelling is free, or means something shipped that a user's spec may redefine."""
        return key not in table or (any(table[key] is each for each in self._shipped) and not is_reserved(what, key))

    def _define(self, table: dict[str, Any], name: Text, value: Any, what: str, report: FaultLog) -> None:
        if self._yields(table, fold(name), what):
            table[fold(name)] = value
        elif (holder := table[fold(name)]) is not value and holder is not INVALID:
            advice = "Choose another name, or just refer to that one."
            report.add(name, f"{quote(name)} already means the {what} {holder.name}. {advice}")

    def add_architectures(self, nodes: list[Node], report: FaultLog) -> None:
        """In any order, though one is like another."""
        records = [_read(node, ArchitectureRecord, "the architecture", self.architectures, report) for node in nodes]
        added = [(record, self._add_architecture(record, report)) for record in records if record]
        for record, arch in added:
            if record.like:
                self._point(arch, dataclasses.replace(arch, like=self._parent(record, report)))

    def _add_architecture(self, record: Any, report: FaultLog) -> Architecture:
        table = self.architectures
        arch = Architecture(
            record.name.lower(),
            record.vendor.lower(),
            tuple(map(str, record.aliases)),
            tuple(map(str, record.prefixes)),
            tuple(map(str, record.targets)),
            record.no_model and str(record.no_model),
            lacks=tuple(map(str, record.lacks)),
        )
        # A variant of a known chip may share its compiler target.
        targets = [
            key
            for key in map(fold, record.targets)
            if key not in table
            or (self._yields(table, key, "architecture") and not record.like and key not in SHARED_TARGETS)
        ]
        for key in (*map(fold, (record.name, *record.aliases)), *targets):
            if key in table and self._yields(table, key, "architecture"):
                holder = table[key]
                if key in map(fold, (holder.name, *holder.targets[:1])):
                    self.replaced += (holder,)
                    self._point(holder, arch)
        for spelling in (record.name, *record.aliases):
            self._define(table, spelling, arch, "architecture", report)
        table |= dict.fromkeys(targets, arch)
        return arch

    def _point(self, old: Architecture, new: Architecture) -> None:
        self.architectures |= {key: new for key, arch in self.architectures.items() if arch is old}

    def _parent(self, record: Any, report: FaultLog) -> str | None:
        parent = ancestor = _find(self.architectures, record.like, "architecture", report)
        if parent is INVALID:
            return None
        while ancestor.like and ancestor.name != record.name.lower():
            ancestor = self.architectures[fold(ancestor.like)]
        if ancestor.name == record.name.lower():
            report.add(record.like, f"{record.name} would be like itself. Name an architecture that has atoms.")
        elif parent.no_model:
            report.add(record.like, f"{parent.name} has no model, so nothing can be like it.")
        else:
            return parent.name
        return None

    def add_card(self, node: Node, report: FaultLog) -> None:
        if (card := convert(node, type_info(CardRecord), "the card", report)) is not INVALID:
            if card.arch:
                _find(self.architectures, card.arch, "architecture", report)
            self.cards += (card,)

    def add_format(self, node: Node, report: FaultLog) -> None:
        if record := _read(node, FormatRecord, "the format", self.formats, report):
            kind = FloatFormat if isinstance(record, FloatRecord) else IntFormat
            if not self._yields(self.formats, fold(record.name), "type"):
                self._define(self.formats, record.name, record, "type", report)
                return
            self.formats[fold(record.name)] = INVALID
            with report.catching(node):
                self.formats[fold(record.name)] = kind(**asdict(record) | {"name": record.name.lower()})

    def add_model(self, node: Node, report: FaultLog) -> None:
        if record := _read(node, ModelRecord, "the model", self.models, report):
            evidence, assumes = (self._by_arch(table, report) for table in (record.evidence, record.assumes))
            graded = ModelRecord(record.name.lower(), record.arithmetic, evidence, str(record.note), assumes)
            self._define(self.models, record.name, graded, "model", report)

    def add_graded(self, section: str, node: Node, report: FaultLog) -> None:
        (record_type, what), table = GRADED[section], self.graded[section]
        if record := _read(node, record_type, f"the {what}", table, report):
            graded = replace(record, name=record.name.lower(), evidence=self._by_arch(record.evidence, report))
            self._define(table, record.name, graded, what, report)

    def format(self, name: str, report: FaultLog) -> Format:
        return self.formats.get(name) or _find(self.formats, name, "type", report)

    def type_names(self, names: tuple[Text, ...], report: FaultLog) -> tuple[str, ...]:
        if names not in self._type_names:
            self._type_names[names] = tuple(self.format(name, report).name for name in names)
        return self._type_names[names]

    def _by_arch(self, table: dict[Text, Any], report: FaultLog) -> dict[str, Any]:
        """`table` with canonical architecture names for keys."""
        found = {}
        for name, value in table.items():
            if (arch := _find(self.architectures, name, "architecture", report)) is not INVALID:
                if arch.name in found:
                    report.add(name, f"{quote(name)} is {arch.name}, which is already listed here. Keep one of them.")
                found[arch.name] = value
        return found

    def implementations(
        self, arithmetic: dict[Text, Text], evidence: dict[Text, Evidence], note: str, report: FaultLog
    ) -> dict[str, Implementation]:
        """An atom's `arithmetic` and `evidence`, resolved. Members of a family share the result."""
        key = (id(arithmetic), id(evidence), note)
        if known := self._implementations.get(key):
            return known[0]
        if arithmetic is INVALID:
            return {}
        found = {}
        models = {name: _find(self.models, name, "model", report) for name in arithmetic.values()}
        names = self._by_arch(arithmetic, report)
        grades = {} if evidence is INVALID else self._by_arch(evidence, report)
        for arch in grades.keys() - names.keys():
            report.add(
                next(iter(evidence)), f"There is evidence for {arch}, but no arithmetic. Add that, or remove this."
            )
        for arch, name in names.items():
            architecture, model = self.architectures[fold(arch)], models[name]
            if architecture.no_model:
                report.add(
                    name, f"{arch} is declared to have no model. Define an architecture under a name of your own."
                )
            elif model is INVALID or evidence is INVALID:
                continue
            elif grade := grades.get(arch) or model.evidence.get(arch):
                assumes = () if grade == "assumed" else model.assumes.get(arch, ())
                source = model.note if note is INVALID else str(note or model.note)
                found[arch] = Implementation(architecture, model.name, model.arithmetic, grade, source, assumes)
            else:
                report.add(
                    name,
                    f"Nothing says how we know that {arch} computes as {model.name}. "
                    f"Add `evidence: {{{arch}: assumed}}`, or a better grade, to the model or the atom.",
                )
        self._implementations[key] = (found, arithmetic, evidence)  # the tables are kept so that their ids stay theirs
        return found


def distinct(table: dict[str, Any]) -> dict[str, Any]:
    """A table's sound definitions by their own names."""
    return {value.name: value for value in table.values() if value is not INVALID}


def _read(node: Node, record_type: Any, label: str, table: dict[str, Any], report: FaultLog) -> Any:
    record = convert(node, type_info(record_type), label, report)
    if record is not INVALID:
        return record
    for key, name in node.items() if isinstance(node, Table) else ():
        if fold(key) == "name" and isinstance(name, Text):
            table.setdefault(fold(name), INVALID)
    return None


def _find(table: dict[str, Any], name: str, what: str, report: FaultLog) -> Any:
    if fold(name) not in table:
        report.add(name, unknown(what, name, distinct(table)))
    return table.get(fold(name), INVALID)
