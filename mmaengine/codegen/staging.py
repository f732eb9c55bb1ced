"""A factor's way through shared memory: who copies which part, where it lies, and how fragments are read back.

Expressions are C. In them `thread`, `lane` and `i` are variables, and {b} is left to be filled in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..isa import ROLES, Atom
from ..support import ceil_div, round_up
from .fragments import Fragment, fragments

VECTOR_BYTES = 16


class Access(NamedTuple):
    """How a kernel reaches an operand: in aligned runs of this many neighbours, along k (n in C and D) or across it."""

    run: int
    along_columns: bool = True


class MatrixLoad(NamedTuple):
    """One ldmatrix. For each of its matrices: the (repeat, word) that it fills, and its first (row, k)."""

    targets: tuple[tuple[int, int], ...]
    corners: tuple[tuple[int, int], ...]


def _rows_and_k(fragment: Fragment) -> np.ndarray:
    """(lanes, slots, 2), with B's columns as its rows."""
    places = fragment.layout.elements[..., 1:]
    return places[..., ::-1] if fragment.layout.axes[0] == "k" else places


def _is_packed(fragment: Fragment) -> bool:
    """Whether its words hold elements just as memory does."""
    return fragment.residence == "registers" and fragment.layout.slot_bits == fragment.format.bits == fragment.code_bits


def matrix_corners(fragment: Fragment) -> list[tuple[int, int]] | None:
    """If each word is what ldmatrix gives of 8 rows by 16 bytes of k, the first (row, k) of each."""
    if not _is_packed(fragment):
        return None
    layout, per_word = fragment.layout, fragment.slots_per_word
    if (layout.lanes, layout.extents[0], fragment.word_bits) != (32, 1, 32) or layout.slots % per_word:
        return None
    places = _rows_and_k(fragment).reshape(32, -1, per_word, 2)
    lane, _, within = np.indices(places.shape[:3])
    corners = places[:1, :, :1]
    pattern = np.stack([lane // 4, lane % 4 * per_word + within], axis=-1)
    fits = np.array_equal(places, corners + pattern) and not (corners % (8, 4 * per_word)).any()
    return [(row, k) for row, k in corners.reshape(-1, 2).tolist()] if fits else None


def _block_read(fragment: Fragment, k: int) -> tuple[int, int] | None:
    """If a tile's consecutive words go round the lanes, the bits of a word and how many each lane gets."""
    if _is_packed(fragment):
        lanes, slots = fragment.layout.lanes, fragment.layout.slots
        lane, slot = np.indices((lanes, slots))
        for bits in (16, 32):
            per_word = bits // fragment.code_bits
            if per_word and slots % per_word == 0 and slots // per_word in (1, 2, 4, 8):
                dealt = (slot // per_word * lanes + lane) * per_word + slot % per_word
                if np.array_equal(_rows_and_k(fragment) @ (k, 1), dealt):
                    return bits, slots // per_word
    return None


def span_of(atom: Atom, role: str) -> int:
    """The k that an element of a stage stands for. An instruction that reads shared memory wants its bits packed."""
    fragment = fragments(atom)[role]
    return 8 if fragment.residence == "shared" and fragment.format.bits == 1 else ROLES[role].k_per_element(atom)


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


@dataclass(frozen=True)
class Staged:
    """`rows` rows of A, or columns of B, by `depth` elements along k. It lies in lines, `start` bytes into a stage."""

    atom: Atom
    role: str
    rows: int
    depth: int
    repeats: int  # fragments that a wave reads for each step
    threads: int
    access: Access
    features: tuple[str, ...]
    start: int

    @property
    def fragment(self) -> Fragment:
        return fragments(self.atom)[self.role]

    @property
    def axis(self) -> str:
        return next(axis for axis in ROLES[self.role].axes if axis != "k")

    @property
    def span(self) -> int:
        return span_of(self.atom, self.role)

    @property
    def packs(self) -> bool:
        """Whether each of its bytes is eight elements of global memory."""
        return self.span == 8

    @property
    def size(self) -> int:
        return self.fragment.code_bits // 8

    @cached_property
    def _corners(self) -> list[tuple[int, int]] | None:
        return matrix_corners(self.fragment) if "ldmatrix" in self.features else None

    @cached_property
    def block_read(self) -> tuple[int, int] | None:
        return _block_read(self.fragment, self.atom.shape.k) if "block_read" in self.features else None

    @cached_property
    def along_k(self) -> bool:
        """Whether lines run along k. They follow global memory wherever fragments can be read well either way."""
        reads_across = self.size >= 4 or (self.size == 2 and self._corners is not None)
        return self.access.along_columns or self.fragment.residence != "registers" or not reads_across

    @property
    def transposes(self) -> bool:
        return self.along_k and not self.access.along_columns

    @cached_property
    def reader(self) -> str | None:
        """The vendor's way to read fragments, if it has one."""
        if self.fragment.residence == "shared":
            return "descriptor"
        if self.fragment.residence == "opaque":
            return "wmma" if self.fragment.format.bits >= 8 else None
        if self._corners and (self.along_k or self.size == 2):
            return "ldmatrix"
        return "block_read" if self.block_read and self.along_k else None

    @property
    def lines(self) -> int:
        return self.rows if self.along_k else self.depth

    @property
    def width(self) -> int:
        return (self.depth if self.along_k else self.rows) * self.size

    @property
    def _padding(self) -> int:
        """In place of a swizzle, which WMMA lacks, and which would cost single elements a register for each address."""
        if self.reader == "wmma":
            return VECTOR_BYTES
        return 2 * VECTOR_BYTES if self.size >= 4 and not self.along_k else 0

    @property
    def pitch(self) -> int:
        return self.width + self._padding if self.width > self._padding else self.width

    @property
    def block_bytes(self) -> int:
        return round_up(self.lines * self.pitch, VECTOR_BYTES)

    @property
    def end(self) -> int:
        return round_up(self.start + self.atom.blocks * self.block_bytes, 128)

    def _swizzle(self, line: str) -> str:
        """Vectors change places within a line, so that the same one of any 8 lines in a row has banks of its own."""
        if self._padding or self.width <= VECTOR_BYTES or not _is_power_of_two(self.width):
            return "0"
        vector = {32: f"{line} / 4 % 2", 64: f"{line} / 2 % 4"}.get(self.width, f"{line} % 4 * 2 + {line} / 4 % 2")
        return f"({vector}) * {VECTOR_BYTES}"

    def offset(self, row: str, k: str, more_rows: str | int = 0, more_k: str | int = 0, block: str = "{b}") -> str:
        """Of an element in its stage, in bytes. `more_rows` and `more_k` are constants once loops are unrolled.

        What the swizzle cannot touch of those stands apart, and so becomes an instruction's immediate offset.
        """
        places = [(f"(mma_u32)({row})", f"({more_rows})"), (f"(mma_u32)({k})", f"({more_k})")]
        (line, more_lines), (place, more_places) = places if self.along_k else reversed(places)
        byte, more_bytes = f"{place} * {self.size}", f"{more_places} * {self.size}"
        start = f"{self.start} + {block} * {self.block_bytes}" if self.atom.blocks > 1 else self.start
        if self.reader in ("descriptor", "block_read"):  # these want narrow panels, each dense
            panel = VECTOR_BYTES if self.reader == "descriptor" else self.atom.shape.k * self.size
            byte = f"({byte} + {more_bytes})"
            within = f"({line} + {more_lines}) * {panel} + {byte} % {panel}"
            return f"{start} + {byte} / {panel} * {panel * self.lines} + {within}"
        if self._padding:
            return f"({line} * {self.pitch} + {byte}) + ({start} + {more_lines} * {self.pitch} + {more_bytes})"
        swizzled = f"({byte} + {more_bytes} % 128) ^ {self._swizzle(f'({line} + {more_lines} % 8)')}"
        constant = f"{start} + {more_lines} * {self.pitch} + {more_bytes} / 128 * 128"
        return f"({line} * {self.pitch} + ({swizzled})) + ({constant})"

    @cached_property
    def matrix_loads(self) -> list[MatrixLoad]:
        assert self._corners
        extent = getattr(self.atom.shape, self.axis)
        words = [
            ((repeat, word), (repeat * extent + row, k))
            for repeat in range(self.repeats)
            for word, (row, k) in enumerate(self._corners)
        ]
        count = next(count for count in (4, 2, 1) if len(words) % count == 0)
        return [MatrixLoad(*zip(*words[at : at + count], strict=True)) for at in range(0, len(words), count)]

    @property
    def matrix_form(self) -> tuple[int, bool]:
        return len(self.matrix_loads[0].targets), not self.along_k

    def matrix_offset(self, load: MatrixLoad, first_k: str) -> str:
        """Of the line that a lane gives to ldmatrix."""
        picked = []
        for first, *others in zip(*load.corners, strict=True):
            terms = [f" + (lane / 8 == {at}) * {other - first}" for at, other in enumerate(others, 1) if other != first]
            picked.append("".join(terms))
        (row, k), (own_row, own_k) = load.corners[0], ("lane % 8", "0") if self.along_k else ("0", "lane % 8")
        return self.offset(f"own_{self.axis} + {own_row}{picked[0]}", own_k + picked[1], row, f"{first_k} + {k}")

    @property
    def _runs(self) -> int:
        return self.atom.blocks * self.rows * self.depth // self.access.run

    @property
    def share(self) -> int:
        """How many runs each thread copies."""
        return ceil_div(self._runs, self.threads)

    @property
    def has_run(self) -> str | None:
        return f"thread + i * {self.threads} < {self._runs}" if self._runs % self.threads else None

    @property
    def run_type(self) -> tuple[int, int]:
        """The bits and count of the words that hold a run. Picking them apart on arrival would wait for the load."""
        bits = 8 * self.size * self.access.run
        word = 64 if self.size == 8 else min(bits, 32)
        return word, bits // word

    @property
    def run_coordinates(self) -> dict[str, tuple[str, str]]:
        """Of a thread's i-th run, each as two terms, of which the second is the same for all threads.

        Threads follow shared memory's order, or global memory's if they copy single elements.
        """
        run, along_k = self.access
        digits = [("k", self.depth, run if along_k else 1), (self.axis, self.rows, 1 if along_k else run)]
        if not along_k and not (self.transposes and run > 1):
            digits.reverse()
        if self.atom.blocks > 1:
            digits.append(("b", self.atom.blocks, 1))
        never_carries = _is_power_of_two(self._runs) and _is_power_of_two(self.threads)
        numbers = ("thread", f"i * {self.threads}") if never_carries else (f"(thread + i * {self.threads})", "0")
        coordinates, below = {}, 1
        for axis, extent, step in digits:
            own, common = (f"{number} / {below} % {extent // step} * {step}" for number in numbers)
            coordinates[axis] = own, common
            below *= extent // step
        return coordinates
