"""An entry: one member of a family. It answers what listings ask without building its Atom."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..isa import ROLES, SCALE_OF, Atom, Implementation, Layout, Operand, Shape
from ..numerics import BUILTIN_FORMATS
from .family import Family
from .layouts import LayoutError, parse_layout
from .records import LayoutRecord, OperandRecord, SparseRecord
from .reserved import is_reserved_atom
from .source import Text
from .typed import INVALID

if TYPE_CHECKING:
    from .chips import Chips
    from .definitions import Definitions


_PLACES = BUILTIN_FORMATS["u8"]


class Entry:
    """Has an Atom's `name`, `family`, `shape`, `types`, `archs` and other such facts."""

    def __init__(self, family: Family, member: int, definitions: "Definitions", chips: "Chips", shipped: bool) -> None:
        self.source, self._member, self.definitions = family, member, definitions
        self._chips, self.shipped = chips, shipped
        self.name: Text = family["name"][member]
        self._bound: dict[str, Atom] = {}

    def __repr__(self) -> str:
        return f"<Entry {self.name}>"

    def field(self, name: str) -> Any:
        return self.source[name][self._member]

    def node(self, name: str) -> Any:
        """Where a field is written."""
        return self.source.template.get(name, self.source.node)

    @property
    def family(self) -> str:
        return self.field("family").lower()

    @property
    def shape(self) -> Shape:
        shape = self.field("shape")
        return Shape(shape.m, shape.n, shape.k)

    @property
    def blocks(self) -> int:
        return self.field("shape").blocks

    @property
    def lanes(self) -> int:
        return self.field("lanes")

    @property
    def aliases(self) -> tuple[Text, ...]:
        return self.field("aliases")

    @property
    def archs(self) -> tuple[str, ...]:
        return tuple(self.implementations)

    @property
    def types(self) -> tuple[str, ...]:
        """The type names of D, A, B and C."""
        a, b, c, d = map(self.field, "abcd")
        return self.definitions.type_names(((d or c).type, a.type, b.type, c.type), self.source.report)

    @property
    def scale_block(self) -> int | None:
        return scale.block if (scale := self.field("scale")) else None

    @property
    def scale_type(self) -> str | None:
        return self.definitions.format(scale.type, self.source.report).name if (scale := self.field("scale")) else None

    @property
    def sparse_group(self) -> int | None:
        return sparse.group if (sparse := self.field("sparse")) else None

    @property
    def has_binding(self) -> bool:
        return any(self.field("binding").values())

    @cached_property
    def implementations(self) -> dict[str, Implementation]:
        """Those declared, then those of architectures that are like them."""
        arithmetic, evidence, note = map(self.field, ("arithmetic", "evidence", "note"))
        found = self.definitions.implementations(arithmetic, evidence, note, self.source.report)
        return self._chips.adapt(found, "" if self.name is INVALID else self.name, self.shipped)

    @property
    def yields(self) -> bool:
        """Whether a user's atom may take its name or an alias."""
        return self.shipped and not is_reserved_atom(self.name)

    @property
    def default_arch(self) -> str:
        """The architecture that the name's prefix means, or else the first."""
        return self.arch_by_prefix(self.name) or self.archs[0]

    def arch_by_prefix(self, name: str) -> str | None:
        matches = [
            (len(prefix), arch)
            for arch, implementation in self.implementations.items()
            for prefix in implementation.architecture.prefixes
            if name.lower().startswith(f"{prefix.lower()}_")
        ]
        return max(matches, key=lambda match: match[0])[1] if matches else None

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """Faulty ones are reported, and stand as INVALID."""
        operands = {role: self._operand(role, self.field(role)) for role in "abc"}
        operands["d"] = self._operand("d", record) if (record := self.field("d")) else operands["c"]
        if scale := self.field("scale"):
            for factor, role in SCALE_OF.items():
                record = scale if scale is INVALID else OperandRecord(scale.type, getattr(scale, factor), scale.carrier)
                operands[role] = self._operand(role, record)
        if sparse := self.field("sparse"):
            operands["index"] = sparse if sparse is INVALID else self._index(sparse)
        return operands

    def _index(self, sparse: SparseRecord) -> Operand:
        """Arrays hold a place in each byte, and registers four bits for each group."""
        layout: Any = sparse.index
        if isinstance(layout, LayoutRecord):
            layout = self._layout("index", layout, 8 // sparse.group)
        return INVALID if layout is INVALID else Operand(_PLACES, layout, sparse.carrier and str(sparse.carrier))

    def _operand(self, role: str, record: Any) -> Operand:
        if record is INVALID:
            return record
        fmt: Any = self.definitions.format(record.type, self.source.report)
        layout = record.layout
        if isinstance(layout, LayoutRecord):
            layout = self._layout(role, layout, 1 if fmt is INVALID else fmt.bits)
        if fmt is INVALID or layout is INVALID:
            return INVALID
        return Operand(fmt, layout, record.carrier and str(record.carrier))

    def _layout(self, role: str, record: LayoutRecord, bits: int) -> Layout:
        if INVALID in (self.field("shape"), self.lanes, self.field("sparse")):
            return INVALID
        extents = (self.blocks, *ROLES[role].shape(self, *self.shape))
        try:
            return parse_layout(record, ROLES[role].axes, extents, self.lanes, bits, role == "index")
        except LayoutError as error:
            subject = f"The layout of {role}" + ("" if self.name is INVALID else f" in {self.name}")
            for index, cause in enumerate(error.args):
                self.source.report.add(record.lane, f"{subject}: {cause}.", f"layout {role} {index}")
            return INVALID

    @cached_property
    def atom(self) -> Atom:
        return Atom(
            name=str(self.name),
            family=self.family,
            shape=self.shape,
            lanes=self.lanes,
            operands=self.operands,
            implementations=self.implementations,
            default_arch=self.default_arch,
            bindings={str(language): str(text) for language, text in self.field("binding").items() if text},
            aliases=tuple(map(str, self.aliases)),
            blocks=self.blocks,
            scale_block=self.scale_block,
            sparse_group=self.sparse_group,
        )

    def on(self, arch: str | None) -> Atom:
        """The Atom, bound to the architecture with that canonical name, if any."""
        if arch is None:
            return self.atom
        return self._bound.get(arch) or self._bound.setdefault(arch, self.atom.on(arch))
