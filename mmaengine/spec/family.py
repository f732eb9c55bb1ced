"""Families: one entry of `atoms` stands for every combination of the rows under `for`."""

import math
import re
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

from .faults import FaultLog, FaultySpecError, fault_at, quote
from .records import AtomRecord
from .source import Items, Node, Table, Text, describe, marked
from .typed import convert, default_of, fields_of, items_of, type_info

MAX_TEXT = 10_000

Row = dict[str, Node]

_PLACEHOLDER = re.compile(r"(\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\$))", re.ASCII)
_OPERANDS = ("a", "b", "c", "d", "scale_a", "scale_b")  # stored specs may use later ones, such as index, for values
_FIELDS = {field.name: field for field in type_info(AtomRecord).fields}


@lru_cache(4096)
def _split(text: str) -> tuple[str, list[tuple[str, str, str]]]:
    """The leading text, then (name, its spelling, the text after it) for each placeholder."""
    head, *rest = _PLACEHOLDER.split(text)
    return head, [(rest[i + 1] or rest[i + 2] or "", rest[i], rest[i + 3]) for i in range(0, len(rest), 4)]


def _children(node: Items | Table) -> list[Node]:
    return [*node, *node.values()] if isinstance(node, Table) else node


def names_in(node: Node) -> set[str]:
    """The names of a node's placeholders."""
    if isinstance(node, Text):
        return {name for name, _, _ in _split(node)[1] if name} if "$" in node else set()
    return set().union(*map(names_in, _children(node)))


def weight(node: Node) -> int:
    """A measure of the work of filling a node in."""
    if isinstance(node, Text):
        return 1 + len(node) // 100 + node.count("$")
    return 1 + sum(map(weight, _children(node)))


def _length(node: Node, lengths: dict[str, int]) -> int:
    """A bound on a node's characters once it is filled in with values of these lengths."""
    if not isinstance(node, Text):
        return 1 + sum(_length(child, lengths) for child in (_children(node)))
    if "$" not in node:
        return len(node)
    filled = len(node) + sum(lengths.get(name, 0) for name, _, _ in _split(node)[1])
    return filled if _PLACEHOLDER.fullmatch(node) else min(filled, MAX_TEXT)


def substitute(node: Node, row: Row, report: FaultLog) -> Any:
    if isinstance(node, Items):
        return marked(Items(substitute(item, row, report) for item in node), node.mark)
    if isinstance(node, Table):
        table = marked(Table(), node.mark)
        for key, value in node.items():
            name = _fill(key, row, report)
            if name in table:
                report.add(key, f"The key {quote(name)} is repeated once the family is filled in. Keep one of them.")
            table[name] = substitute(value, row, report)
        return table
    if "$" not in node:
        return node
    if _PLACEHOLDER.fullmatch(node) and (whole := node.strip("${}")) in row:
        return row[whole]
    return _fill(node, row, report)


def _fill(node: Text, row: Row, report: FaultLog) -> Text:
    text, placeholders = _split(node)
    for name, spelling, after in placeholders:
        value = row.get(name, spelling)
        if not isinstance(value, str):
            report.add(
                node, f"{spelling} is {describe(value)}, so it cannot be part of a text or key. Let it stand alone."
            )
            value = name
        text += value + after
        if len(text) > MAX_TEXT:
            raise FaultySpecError(
                [fault_at(node, f"Filled in, this text passes the limit of {MAX_TEXT:,} characters.")]
            )
    return marked(Text(text), node.mark)


def _rows(factor: Node, report: FaultLog) -> list[Table]:
    rows: list[Any] = []
    if isinstance(factor, Table) and len(factor) == 1:
        ((name, values),) = factor.items()
        rows = [
            marked(Table({name: value}), value.mark) for value in (values if isinstance(values, Items) else [values])
        ]
    elif isinstance(factor, Items) and all(isinstance(row, Table) for row in factor):
        rows = factor
    if not rows:
        report.add(
            factor, "A factor of `for` is {NAME: [values]} with one name, or a list of rows; neither may be empty."
        )
    for row in rows:
        for name in row:
            if name in _OPERANDS or not (name.isidentifier() and name.isascii()):
                report.add(
                    name,
                    f"{quote(name)} cannot name a family value. Use an identifier other than {', '.join(_OPERANDS)}.",
                )
        if row.keys() != rows[0].keys():
            odd = ", ".join(map(quote, sorted(row.keys() ^ rows[0].keys())[:5]))
            report.add(row, f"This row and the factor's first differ in {odd}. Give every row the same names.")
    return [row for row in rows if row.keys() == rows[0].keys()]


class Family(dict[str, list[Any]]):
    """An entry of `atoms`. For each field of AtomRecord it lists the members' typed values, or INVALID.

    A field is filled in when it is first asked for, and only once for all members that agree on what it uses.
    """

    def __init__(self, node: Node, report: FaultLog) -> None:
        self.node, self.report = node, report
        self.template = fields_of(node, type_info(AtomRecord), "the atom", report, ("for",))
        loop = self.template.pop("for", Text())
        self.factors = [_rows(factor, report) for factor in items_of(loop)]
        self.size = math.prod(map(len, self.factors))
        self._names: dict[str, Text] = {}
        for name in (name for rows in self.factors if rows for name in rows[0]):
            if self._names.setdefault(name, name) is not name:
                report.add(name, f"Two factors of `for` define {quote(name)}. Rename one.")

    def weight(self) -> int:
        """A bound on the work of filling in every member."""
        return self.size * (
            sum(map(weight, self.template.values())) + sum(max(map(weight, rows), default=0) for rows in self.factors)
        )

    def characters(self) -> int:
        """A bound on the text of every member, filled in."""
        lengths: dict[str, int] = {}
        for rows in filter(None, self.factors):
            lengths |= {name: max(_length(row[name], lengths) for row in rows) for name in rows[0]}
        return self.size * (sum(lengths.values()) + sum(_length(node, lengths) for node in self.template.values()))

    @cached_property
    def _members(self) -> list[Row]:
        members: list[Row] = [{}] if self.size else []
        for rows in self.factors:
            open_names = [[name for name, value in row.items() if names_in(value)] for row in rows]
            members = [
                {**member, **row, **{name: substitute(row[name], member, self.report) for name in names}}
                if names
                else {**member, **row}
                for member in members
                for row, names in zip(rows, open_names, strict=True)
            ]
        return members

    def starts(self, name: str) -> set[str]:
        """Every text of a field, in every member, starts with one of these. Finding them needs no expansion."""
        starts, seen = set(), set()
        nodes = [self.template.get(name, Items())]
        for node in nodes:
            if isinstance(node, Items):
                nodes += node
            elif isinstance(node, Text) and node:
                head, placeholders = _split(node)
                if head or placeholders[0][1] != node:
                    starts.add(head)
                elif (used := placeholders[0][0]) not in seen:
                    seen.add(used)
                    nodes += [row[used] for rows in self.factors for row in rows if used in row]
        return starts

    def __missing__(self, name: str) -> list[Any]:
        members = self._members
        if name not in self.template:
            return self.setdefault(name, [default_of(_FIELDS[name])] * len(members))
        node, info = self.template[name], _FIELDS[name].type
        used = [map(id, map(itemgetter(each), members)) for each in names_in(node) & self._names.keys()]
        cases = list(zip(*used, strict=True)) if used else [()] * len(members)
        values = {
            case: convert(substitute(node, member, self.report), info, name, self.report)
            for case, member in dict(zip(cases, members, strict=True)).items()
        }
        return self.setdefault(name, list(map(values.__getitem__, cases)))
