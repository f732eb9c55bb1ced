"""A schedule: what a kernel does round the instruction."""

import json
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError, SpecError, known_name, suggest
from ..isa import FACTORS, Atom
from ..numerics import ROUNDINGS, FloatFormat, Format, Rounding
from ..spec.catalog import get_format, get_graded
from ..support import ceil_div, round_up, slices, spell_keywords, whole_number


class Pieces(NamedTuple):
    """float32 as a sum of narrow numbers, each rounded from what the earlier ones leave."""

    type: str
    rounding: Rounding
    products: tuple[tuple[int, int], ...]  # the pieces of A and B that are multiplied, in order; 0 is the largest


_BF16_PRODUCTS = ((2, 2), (2, 1), (1, 2), (1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0))
PIECES = {
    "tf32x3": Pieces("tf32", "nearest_away", _BF16_PRODUCTS[-3:]),
    **{f"bf16x{count}": Pieces("bf16", "nearest_even", _BF16_PRODUCTS[-count:]) for count in (3, 6, 9)},
}
JOINS = ("in_order", "pairs", "halves")
FUSED = ("alpha", "beta", "nothing")
SCALE_ORDERS = ("both", "a", "b")
_PLAIN_DATA = frozenset((int, float, str, type(None)))
_LONGEST_ORDER = 1024


def _option(help: str, read: Callable[[Any, str], Any] = whole_number, typed_as: type = int) -> Any:
    """`read` checks a value, and gives its one spelling. A command takes it as a `typed_as`."""
    return field(default=None, metadata={"help": help, "read": read, "typed_as": typed_as})


def _items(value: Any) -> list[Any]:
    """Of a sequence, or of text with / or spaces between them."""
    return (
        re.split(r"[\s/,]+", value.strip(" ()[]"))
        if isinstance(value, str)
        else list(np.ravel(np.array(value, object)))
    )


def _rounding(value: Any, name: str) -> str | tuple[str | None, ...]:
    items = [value] if isinstance(value, str) and "/" not in value else _items(value)
    modes = tuple(None if mode in (None, "none") else known_name("rounding", mode, ROUNDINGS) for mode in items)
    if len(modes) not in (1, 2) or not any(modes):
        raise ArgumentError(f"{name} is {value!r}; expected a mode, or one for A and one for B.")
    return str(modes[0]) if len(set(modes)) == 1 else modes


def _float_type(value: Any, name: str) -> str:
    if not isinstance(fmt := get_format(value), FloatFormat):
        raise ArgumentError(f"{name} is {fmt.name}; expected a float type, such as bf16.")
    return fmt.name


def _one_of(known: Collection[str]) -> Callable[[Any, str], str]:
    return lambda value, name: known_name(name, value, known)


def _permutation(value: Any, name: str) -> tuple[int, ...]:
    texts = [str(item) for item in _items(value)]
    if not 0 < len(texts) <= _LONGEST_ORDER or sorted(texts) != sorted(map(str, range(len(texts)))):
        raise ArgumentError(f"{name} must hold each of 0 to n - 1 once, for an n of at most {_LONGEST_ORDER}.")
    return tuple(map(int, texts))


def _number(value: Any, name: str) -> float:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ArgumentError(f"{name} is {value!r}; expected a finite number.")
    return float(number)


def _inner(value: Any, name: str) -> "Schedule":
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError:
            raise ArgumentError(f"""{name} is {value!r}; expected JSON, such as '{{"stripes": 2}}'.""") from None
    inner = Schedule.of(None, value) if isinstance(value, Mapping) else Schedule.of(value, {})
    for option in inner.options.keys() - CUTS:
        raise ArgumentError(f"{option} is for the whole product, so it cannot be in {name}.")
    return inner


# ruff: noqa: RUF009 (`_option` makes a field)
@dataclass(frozen=True, kw_only=True, repr=False)
class Schedule:
    """By default, one accumulator runs from C through all of K in rising order. docs/schedules.md has the rest.

    Each field is also a keyword of every function that takes a schedule, and an option of its command.
    """

    rounding: str | tuple[str | None, ...] | None = _option(
        "Round A and B to the operand type this way, or each in its own: up/down.", _rounding, str
    )
    pieces: str | None = _option(f"Build float32 from narrow products: {', '.join(PIECES)}.", _one_of(PIECES), str)
    accumulator: str | None = _option("The accumulator's type, such as f16. Else the widest.", _float_type, str)
    k_order: Sequence[int] | None = _option("The order of k within each group, such as 0/2/1/3.", _permutation, str)
    split_k: int | None = _option("Cut K into this many parts, each started from zero.")
    split_every: int | None = _option("Cut K into parts of this length instead.")
    promote_every: int | None = _option("Within each part, start a fresh accumulator after each this many k.")
    leftover_first: int | None = _option("Each part starts with what is left over from tiles of this many k.")
    stripes: int | None = _option("In each part, so many accumulators take stripes of K in turn.")
    stripe_length: int | None = _option("The k in a stripe. Else the instruction's.")
    each: "Schedule | None" = _option("How each part or stripe is cut again, as JSON.", _inner, str)
    join: str | None = _option(f"How the parts are added: {', '.join(JOINS)}.", _one_of(JOINS), str)
    part_type: str | None = _option("Round each part to this type before it is added.", _float_type, str)
    total_type: str | None = _option("Round the total to this type after each part.", _float_type, str)
    alpha: float | None = _option("Multiply A @ B by this, and add C last.", _number, float)
    beta: float | None = _option("Multiply C by this, and add it last.", _number, float)
    fuse: str | None = _option("Which is fused with the addition of C: alpha, beta or nothing.", _one_of(FUSED), str)
    scale_first: str | None = _option(
        "The kernel's scale that is applied first: a, b or both.", _one_of(SCALE_ORDERS), str
    )
    product_type: str | None = _option(
        "Round the product to this type before C or the bias is added.", _float_type, str
    )
    out_type: str | None = _option(
        "The result's type, such as bf16. The total is rounded to it once.", _float_type, str
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, option.metadata["read"](value, name))
        if self.split_k and self.split_every:
            raise ArgumentError("Both split_k and split_every are given. Drop one.")
        if self.stripe_length and not self.stripes:
            raise ArgumentError("stripe_length needs stripes, the number of accumulators.")
        for name in ("each", "join", "part_type", "total_type"):
            if getattr(self, name) and not (self.has_parts or self.stripes):
                raise ArgumentError(f"{name} needs parts: give split_k, split_every, promote_every or stripes too.")

    @classmethod
    def of(cls, schedule: "Schedule | str | None", options: Mapping[str, Any]) -> "Schedule":
        """A call's `schedule=`, with the options that it gives as keywords of their own."""
        if schedule is None and not options:
            return PLAIN
        if isinstance(schedule, str):
            schedule = cls.named(schedule)
        elif not isinstance(schedule, Schedule | None):
            raise ArgumentError(f"schedule is a {type(schedule).__name__}; expected a Schedule, or the name of one.")
        # A cache would take one zero for the other.
        is_cacheable = _PLAIN_DATA.issuperset(map(type, options.values())) and options.get("alpha") != 0
        return (_amended if is_cacheable else _amended.__wrapped__)(schedule or PLAIN, **options)

    @classmethod
    def named(cls, name: str) -> "Schedule":
        """One that a spec declares."""
        try:
            return cls.of_texts(get_graded("schedules", name).options)
        except ArgumentError as error:
            raise SpecError(f"The schedule {name} is faulty: {error}") from None

    @classmethod
    def of_texts(cls, texts: Mapping[str, str]) -> "Schedule":
        """As a YAML file spells its options."""
        options: dict[str, Any] = {str(name): str(text) for name, text in texts.items()}
        for name in options.keys() & OPTIONS:
            with suppress(ValueError):  # the option's own check then says what it takes
                options[name] = OPTIONS[name].metadata["typed_as"](options[name])
        return cls.of(None, options)

    @property
    def texts(self) -> dict[str, Any]:
        """The options as scalars, for `of_texts`."""
        spell: dict[Any, Any] = {dict: json.dumps, tuple: lambda items: "/".join(str(item).lower() for item in items)}
        return {name: spell[type(x)](x) if type(x) in spell else x for name, x in self.options.items()}

    def under(self, other: "Schedule") -> "Schedule":
        """With the other's options in place of its own. If the other cuts K, none of this one's cuts stays."""
        dropped = dict.fromkeys(CUTS if other.options.keys() & CUTS else ())
        return replace(self, **dropped | other.options) if other.options else self

    @cached_property
    def options(self) -> dict[str, Any]:
        """The fields that are set, as plain data."""
        given = {name: value for name in OPTIONS if (value := getattr(self, name)) is not None}
        return given | {"each": self.each.options} if self.each else given

    def __repr__(self) -> str:
        return f"Schedule({spell_keywords(self.options)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        """Unlike the numbers themselves, it tells -0.0 from 0.0."""
        return str(self.options)

    @property
    def has_parts(self) -> bool:
        return bool(self.split_k or self.split_every or self.promote_every)

    def result_format(self, atom: Atom) -> Format:
        return get_format(self.out_type) if self.out_type else atom.operands["d"].format

    def rounding_of(self, role: str) -> str | None:
        if role not in FACTORS:
            return None
        return self.rounding[FACTORS.index(role)] if isinstance(self.rounding, tuple) else self.rounding

    def fixed(self, atom: Atom, k: int) -> "Schedule":
        """The same for this K, but with cuts that stay in their places when K is shortened."""
        if self.split_k is None:
            return self
        return replace(self, split_k=None, split_every=round_up(ceil_div(max(k, 1), self.split_k), atom.shape.k))

    def parts(self, atom: Atom, k: int) -> list[slice]:
        """The contiguous parts of K in order, if it has any."""
        if not self.has_parts:
            return []
        length = self.fixed(atom, k).split_every or max(k, 1)
        if self.promote_every and self.promote_every % atom.shape.k:
            raise ArgumentError(
                f"promote_every is {self.promote_every}; expected a multiple of {atom.shape.k}, the K of {atom.name}."
            )
        return [
            slice(part.start + ks.start, part.start + ks.stop)
            for part in slices(k, length)
            for ks in slices(part.stop - part.start, self.promote_every or length)
        ]

    def describe(self, atom: Atom, k: int) -> str:
        """What it does along K, as a phrase."""
        parts, how = self.parts(atom, k), {"pairs": "in pairs", "halves": "by halves"}.get(self.join or "", "in order")
        stripes = f"{self.stripes} accumulators that take {self.stripe_length or atom.shape.k} k in turn"
        if len(parts) > 1:
            phrases = [f"starts a fresh accumulator for each of {len(parts)} parts of {parts[0].stop} k, added {how}"]
            phrases += [f"has in each {stripes}"] if self.stripes else []
        elif self.stripes:
            phrases = [f"has {stripes}, added {how}"]
        elif parts or self.pieces or self.options.keys() & EPILOGUE:
            phrases = ["starts the products from zero, and adds C last"]
        else:
            phrases = ["passes one accumulator through all of K"]
        traits = {
            "each": f"cuts each again by {spell_keywords(self.options.get('each', {}))}",
            "leftover_first": f"takes first what is left over from tiles of {self.leftover_first} k",
            "k_order": f"takes each {len(self.k_order or ())} k in another order",
            "part_type": f"rounds each part to {self.part_type}",
            "total_type": f"rounds the total to {self.total_type} after each",
            "product_type": f"rounds the product to {self.product_type} before it adds to it",
            "pieces": f"builds float32 as {self.pieces}",
        }
        return "; ".join([*phrases, *(phrase for name, phrase in traits.items() if name in self.options)])


@lru_cache(1024, typed=True)
def _amended(schedule: Schedule, /, **options: Any) -> Schedule:
    for name in options.keys() - OPTIONS:
        raise ArgumentError(f"There is no option {name}.{suggest(name, OPTIONS)} Known: {', '.join(OPTIONS)}.")
    changed = replace(schedule, **{name: value for name, value in options.items() if value is not None})
    return changed if changed.options else PLAIN


OPTIONS = {option.name: option for option in fields(Schedule)}
# The options that say how K is cut and joined.
CUTS = {"split_k", "split_every", "promote_every", "leftover_first", "stripes", "stripe_length", "each"}
CUTS |= {"join", "part_type", "total_type"}
ORDERING = CUTS | {"k_order"}
EPILOGUE = {"alpha", "beta", "fuse", "product_type"}  # any of them makes C come last
PLAIN = Schedule()
