"""An atom: one matrix instruction, and what each architecture makes of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..arithmetic import Arithmetic, Model
from ..arithmetic.base import Kind
from ..errors import ArgumentError, UnknownNameError, UnsupportedError
from ..numerics import FloatFormat, Format
from ..support import ceil_div
from ..support.notebook import HTML_VIEWS
from .evidence import Evidence, Part, standing
from .layout import Holding, Layout, Place
from .roles import ROLES

# Why an operand has no layout: the vendor does not say, or it is not in registers.
Residence = Literal["opaque", "shared", "tensor_memory"]


class Shape(NamedTuple):
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Architecture:
    name: str
    vendor: str
    aliases: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()  # an atom whose name starts with one means this architecture by default
    targets: tuple[str, ...] = ()  # what the vendor's compiler calls its chips; the first is the default
    no_model: str | None = None  # for a chip whose arithmetic nobody knows: what to tell the user
    like: str | None = None  # the architecture whose atoms and models it is inferred to have
    lacks: tuple[str, ...] = ()  # globs of the atoms that it does not share with that one


@dataclass(frozen=True)
class Operand:
    format: Format
    layout: Layout | Residence
    carrier: str | None = None  # the element type of the vector that the binding takes


@dataclass(frozen=True)
class Implementation:
    """How one architecture computes an atom, and how we know."""

    architecture: Architecture
    model_name: str
    model: Model
    evidence: Evidence
    note: str = ""  # the evidence's source, or a caveat
    assumes: tuple[Part, ...] = ()  # what the evidence does not cover
    inferred: bool = False  # it is that of an architecture that this one is like

    @property
    def standing(self) -> str:
        return standing(self.evidence, self.assumes)


@dataclass(frozen=True, eq=False)
class Atom:
    """D = A @ B + C. Scales, where it has them, are (m, k / scale_block) and (k / scale_block, n).

    A sparse atom's k counts the zeros. Its A and its index are (m, k / 2).
    """

    name: str
    family: str
    shape: Shape
    lanes: int
    operands: Mapping[str, Operand]  # a, b, c, d; block-scaled atoms add scale_a and scale_b, and sparse ones index
    implementations: Mapping[str, Implementation]  # by architecture name
    default_arch: str
    bindings: Mapping[str, str]  # kernel language to the statement that calls the instruction
    aliases: tuple[str, ...] = ()
    blocks: int = 1
    scale_block: int | None = None
    chosen_arch: str | None = None
    instruction: "Atom | None" = None  # set by `in_kernel`
    # It was named in a form that reads A from shared memory. That has the same bits and kernels, so it is equal.
    a_in_shared: bool = False
    sparse_group: int | None = None  # A keeps half of each so many k

    def __repr__(self) -> str:
        return f"<Atom {self.name} on {self.arch} ({self.standing})>"

    def __eq__(self, other: object) -> bool:
        fields = (name for name in self.__dataclass_fields__ if name != "a_in_shared")
        return isinstance(other, Atom) and all(getattr(self, name) == getattr(other, name) for name in fields)

    def __hash__(self) -> int:
        return hash((self.name, self.chosen_arch))

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without cached values

    @property
    def arch(self) -> str:
        """The architecture whose arithmetic this atom stands for."""
        return self.chosen_arch or self.default_arch

    @property
    def archs(self) -> tuple[str, ...]:
        return tuple(self.implementations)

    @property
    def implementation(self) -> Implementation:
        return self.implementations[self.arch]

    @property
    def vendor(self) -> str:
        return self.implementation.architecture.vendor

    @property
    def target(self) -> str:
        """What the vendor's compiler calls the architecture."""
        return (*self.implementation.architecture.targets, self.arch)[0]

    @property
    def scales_in_kernel(self) -> bool:
        """Whether it has scales that the kernel applies, and not the instruction."""
        return self.instruction is not None and self.scale_block != self.instruction.scale_block

    @property
    def evidence(self) -> Evidence:
        return self.implementation.evidence

    @property
    def assumes(self) -> tuple[Part, ...]:
        """The parts of the model that are guesses, whatever its grade."""
        return self.implementation.assumes

    @property
    def standing(self) -> str:
        """The grade, with the parts that it leaves out."""
        return self.implementation.standing

    @property
    def types(self) -> tuple[str, ...]:
        """The type names of D, A, B and C."""
        return tuple(self.operands[role].format.name for role in "dabc")

    @cached_property
    def arithmetic(self) -> Arithmetic:
        """All that decides the instruction's bits on `arch`."""
        if self.instruction:
            return self.instruction.arithmetic
        if self.sparse_group:
            return self.dense.arithmetic
        a, b, c, d = (self.operands[role].format for role in "abcd")
        scale = self.operands["scale_a"].format if self.scale_block else None
        assert scale is None or isinstance(scale, FloatFormat)
        return Arithmetic(self.implementation.model, a, b, c, d, self.shape.k, scale, self.scale_block)

    @cached_property
    def dense(self) -> "Atom":
        """What a sparse atom computes once B is gathered: a dense one of half its K, for models alone."""
        if not self.sparse_group:
            return self
        operands = {role: Operand(each.format, "opaque") for role, each in self.operands.items() if role != "index"}
        return replace(
            self,
            shape=self.shape._replace(k=self.shape.k // 2),
            operands=operands,
            bindings={},
            scale_block=self.scale_block and ceil_div(self.scale_block, 2),
            instruction=self.instruction and self.instruction.dense,
            sparse_group=None,
        )

    @property
    def selector(self) -> int:
        """Which of the places that can hold a sparse atom's index does."""
        return getattr(self.operands["index"].layout, "selector", 0) if self.sparse_group else 0

    @property
    def selectors(self) -> int:
        return getattr(self.operands["index"].layout, "selectors", 1) if self.sparse_group else 1

    def with_selector(self, selector: int) -> "Atom":
        """The same instruction, reading its index from other lanes or bits. Its name ends in _SEL1, _SEL2 and so on."""
        if not 0 <= selector < self.selectors:
            known = f"selectors 0 to {self.selectors - 1}" if self.selectors > 1 else "no choice of selector"
            raise UnsupportedError(f"{self.name} has {known}, so there is no selector {selector}.")
        if selector == self.selector:
            return self
        name = self.name.removesuffix(f"_SEL{self.selector}") + (f"_SEL{selector}" if selector else "")
        index = replace(self.operands["index"], layout=replace(self.layout("index"), selector=selector))
        return replace(self, name=name, operands={**self.operands, "index": index})

    def on(self, arch: str) -> "Atom":
        """This atom as the architecture with the canonical name `arch` computes it."""
        if arch not in self.implementations:
            raise UnsupportedError(f"{arch} has no {self.name}. Choose one of {', '.join(self.archs)}.")
        return self if arch == self.chosen_arch else replace(self, chosen_arch=arch)

    def with_model(self, model: Kind, **changes: Any) -> "Atom":
        """For `arch` alone, with another model and any other changes to its Implementation."""
        implementation = replace(self.implementation, **{"model": model, **changes})
        return replace(self, implementations={self.arch: implementation}, default_arch=self.arch, chosen_arch=self.arch)

    def in_kernel(self, scale_block: int | None = None, **formats: Format) -> "Atom":
        """The atom with a kernel round it, which takes more operands or other types, and applies them itself."""
        operands = {**self.operands, **{role: Operand(fmt, "opaque") for role, fmt in formats.items()}}
        return replace(self, operands=operands, scale_block=scale_block or self.scale_block, instruction=self)

    def operand_shape(self, role: str) -> tuple[int, int]:
        return ROLES[role].shape(self, *self.shape)

    def padding(self, role: str) -> int:
        """The code that fills an operand past its edges. An index has a pattern instead, `first_places`."""
        return self.operands[role].format.one if ROLES[role].pads_with_one else 0

    def chains(self, in_registers: bool) -> bool:
        """Whether D can be the next instruction's C: as a value or, for a kernel, in the same registers."""
        c, d = self.operands["c"], self.operands["d"]
        return c == d if in_registers else c.format == d.format

    def check_chains(self, in_registers: bool) -> None:
        if not self.chains(in_registers):
            raise UnsupportedError(
                f"C and D of {self.name} differ, so a kernel cannot chain it, and K is at most {self.shape.k}."
            )

    def placement(self, role: str) -> Layout | Residence:
        """Where an operand is, in the form that was named. Kernels are built from `operands`."""
        return "shared" if role == "a" and self.a_in_shared else self.operands[role].layout

    def layout(self, operand: str) -> Layout:
        if operand.lower() not in self.operands:
            raise UnknownNameError(f"{self.name} has no operand {operand!r}; it has {', '.join(self.operands)}.")
        if not isinstance(found := self.placement(operand.lower()), Layout):
            reason = {
                "opaque": "the vendor leaves its layout unspecified",
                "shared": "it is read from shared memory",
                "tensor_memory": "it is kept in tensor memory",
            }[found]
            if found != self.operands[operand.lower()].layout:
                reason += " in the _SS form. The _RS form takes it from registers"
            raise UnsupportedError(f"Operand {operand} of {self.name} has no register layout: {reason}.")
        return found

    def locate(self, operand: str, row: int, column: int, block: int = 0) -> list[Place]:
        """Every (lane, register, bit) that holds an element."""
        layout = self.layout(operand)
        if not all(0 <= index < extent for index, extent in zip((block, row, column), layout.extents, strict=True)):
            blocks, rows, columns = layout.extents
            raise ArgumentError(
                f"{operand.upper()}[{row},{column}] of block {block} is outside {self.name}, "
                f"where it is {rows}x{columns} with {blocks} block(s), counted from 0."
            )
        return layout.locate(row, column, block)

    def check_block(self, block: int) -> None:
        if not 0 <= block < self.blocks:
            raise ArgumentError(
                f"{self.name} has {self.blocks} block(s), counted from 0, so there is no block {block}."
            )

    def check_lane(self, lane: int) -> None:
        if not 0 <= lane < self.lanes:
            raise ArgumentError(f"{self.name} has lanes 0 to {self.lanes - 1}, so there is no lane {lane}.")

    def held_by(self, operand: str, lane: int) -> list[Holding]:
        """Every (register, bit, block, row, column) that a lane holds, from its low bits up."""
        self.check_lane(lane)
        return self.layout(operand).held_by(lane)

    def _repr_html_(self) -> str:
        return HTML_VIEWS["Atom"](self)
