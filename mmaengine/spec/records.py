"""What a spec file may say. The loader and the JSON Schema are both derived from these records."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..arithmetic import Model
from ..errors import SpecError
from ..isa import Evidence, Part, Residence
from ..isa.sparsity import Group
from ..numerics import Specials

MAX_EXTENT = 1024


def _text(pattern: str, description: str) -> Meta:
    return Meta(pattern=f"^{pattern}$", description=description)


# Identifiers reach kernels and file names, so they can hold nothing that a compiler would read as code.
Identifier = Annotated[
    str, _text(r"[A-Za-z_][A-Za-z0-9_]{0,99}", "up to 100 letters, digits and _, not led by a digit")
]
Word = Annotated[str, _text(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,99}", "up to 100 letters, digits and _ . + -")]
Alias = Annotated[str, _text(r"[ -#%-~]{0,200}", "up to 200 printable ASCII characters other than $")]
Prose = Annotated[str, _text(r"[^\x00-\x08\x0b-\x1f\x7f-\x9f]*", "text without control characters")]
Digits = Annotated[str, _text(r"[^\x00-\x08\x0b-\x1f]{0,200}", "up to 200 characters of digits such as 4:2k 8:m")]
Extent = Annotated[int, Meta(ge=1, le=MAX_EXTENT)]
Bits = Annotated[int, Meta(ge=0, le=64)]


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ArchitectureRecord(Record, frozen=True):
    """A chip, or chips that compute alike."""

    name: Identifier
    vendor: Word
    aliases: tuple[Alias, ...] = ()
    prefixes: tuple[Identifier, ...] = ()
    targets: tuple[Word, ...] = ()
    no_model: Prose | None = None
    like: Alias | None = None
    lacks: tuple[Alias, ...] = ()

    def __post_init__(self) -> None:
        if self.lacks and not self.like:
            raise SpecError("`lacks` needs `like`, the architecture whose other atoms this one has")
        if self.like and self.no_model:
            raise SpecError("An architecture that is `like` another has its models, so remove `no_model` or `like`")


class CardRecord(Record, frozen=True):
    """Names of GPUs, with their architecture or with what to tell whoever asks for them."""

    arch: Alias | None = None
    names: tuple[Alias, ...] = ()
    alone: tuple[Alias, ...] = ()
    pci_ids: tuple[Annotated[int, Meta(ge=0, le=0xFFFF)], ...] = ()
    vendor: Word | None = None
    no_engine: Prose | None = None
    no_model: Prose | None = None
    ambiguous: Prose | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.arch, self.no_engine, self.no_model, self.ambiguous))) != 1:
            raise SpecError("A card needs exactly one of arch, no_engine, no_model and ambiguous")
        if not (self.names or self.alone or self.pci_ids):
            raise SpecError("A card needs names, alone or pci_ids")


class FloatRecord(Record, frozen=True, tag_field="kind", tag="float"):
    """A binary floating-point format."""

    name: Identifier
    exponent_bits: Bits
    fraction_bits: Bits
    bias: Annotated[int, Meta(ge=-255, le=255)]
    specials: Specials
    signed: bool = True
    has_zero: bool = True
    padding_bits: Bits = 0


class IntRecord(Record, frozen=True, tag_field="kind", tag="int"):
    """A two's-complement or unsigned integer format."""

    name: Identifier
    bits: Bits
    signed: bool


FormatRecord = FloatRecord | IntRecord


class ModelRecord(Record, frozen=True):
    """A named arithmetic, and for each architecture how we know that it computes so."""

    name: Identifier
    arithmetic: Model
    evidence: dict[Identifier, Evidence] = {}
    note: Prose = ""
    assumes: dict[Identifier, tuple[Part, ...]] = {}


class LayoutRecord(Record, frozen=True):
    """Which element each lane holds in each slot, as digits from the lowest up."""

    lane: Digits
    slot: Digits = ""
    overhang: Literal["idle"] | None = None
    slot_bits: Literal[1, 2, 4, 6, 8, 16, 32, 64] | None = None
    offset_bits: Bits = 0


class OperandRecord(Record, frozen=True):
    """A matrix operand: its number format, and where its elements are."""

    type: Identifier
    layout: LayoutRecord | Residence
    carrier: Identifier | None = None


class ScaleRecord(Record, frozen=True):
    """One scale for each `block` of k in A and B. In these layouts k counts blocks."""

    type: Identifier
    block: Extent
    a: LayoutRecord | Residence
    b: LayoutRecord | Residence
    carrier: Identifier | None = None


class SparseRecord(Record, frozen=True):
    """A keeps half of each `group` of k. In A's layout and the index's, k counts kept values."""

    group: Group
    index: LayoutRecord | Residence
    carrier: Identifier | None = None


class ShapeRecord(Record, frozen=True):
    """A is m x k and B is k x n, in each of `blocks` independent products."""

    m: Extent
    n: Extent
    k: Extent
    blocks: Extent = 1


class AtomRecord(Record, frozen=True):
    """One matrix instruction, D = A @ B + C, or with `for` a family of them."""

    name: Identifier
    family: Word
    shape: ShapeRecord
    lanes: Extent
    a: OperandRecord
    b: OperandRecord
    c: OperandRecord
    arithmetic: Annotated[dict[Identifier, Identifier], Meta(min_length=1)]
    d: OperandRecord | None = None
    scale: ScaleRecord | None = None
    sparse: SparseRecord | None = None
    aliases: tuple[Alias, ...] = ()
    evidence: dict[Identifier, Evidence] = {}
    note: Prose = ""
    binding: dict[Identifier, Prose] = {}


class GradedRecord(Record, frozen=True, kw_only=True):
    """Something with a name, and for each architecture how we know that it holds there."""

    name: Identifier
    evidence: dict[Identifier, Evidence] = {}
    note: Prose = ""


class ScheduleRecord(GradedRecord, frozen=True):
    """What a library's kernel does round the instruction, as the fields of a Schedule."""

    options: dict[Identifier, Prose] = {}
    scalar: bool = False  # whether it is for plain float32 multiply-adds
