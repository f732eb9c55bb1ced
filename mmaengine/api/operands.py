"""The operand rules: how a user's array becomes an atom's codes, and what is refused."""

from ..errors import ArgumentError, OperandTypeError
from ..isa import SCALE_OF, Atom
from ..numerics import F32, FloatFormat, Format, IntFormat
from .arrays import Held
from .conversion import format_of, recode
from .scales import fits_exactly
from .sparsity import as_index


def refuse_raw_bits(held: Held, fmt: Format, name: str) -> None:
    if held.dtype.kind == "u" or held.dtype.name.startswith("uint"):
        raise OperandTypeError(
            f"{name} has dtype {held.dtype}, but should be {fmt.name}. If these are raw bits, pass "
            f"from_bits({name}, {fmt.name!r}); if they are values, cast them to float32."
        )


def as_operand(held: Held, atom: Atom, role: str, rounding: str | None = None) -> Held:
    if role == "index" and atom.sparse_group:
        return as_index(held, atom.sparse_group)
    return as_codes(held, atom.operands[role].format, role, rounding)


def as_codes(held: Held, fmt: Format, name: str, rounding: str | None = None) -> Held:
    """An array of the storage type is taken bit for bit. Any other is converted by value, or refused."""
    stored_wider = isinstance(fmt, FloatFormat) and fmt.padding_bits > 0 and fmt.dtype_name is not None
    if held.dtype == fmt.dtype and fmt.dtype_name and not (rounding and stored_wider):
        return held
    if 0 in held.codes.strides and (compact := held.memory.compact(held.codes)).size < held.codes.size:
        codes, dtype, memory = as_codes(held._replace(codes=compact), fmt, name, rounding)
        return Held(memory.xp.broadcast_to(codes, held.codes.shape), dtype, memory)
    if isinstance(fmt, IntFormat):
        return recode(held, fmt, rounding, "refuse", name)
    source = format_of(held.dtype)
    refuse_raw_bits(held, fmt, name)
    if name in SCALE_OF.values() and fmt.bits < 32:
        if not fits_exactly(held, fmt):
            raise ArgumentError(
                f"{name} has values that {fmt.name} does not hold, and rounding a scale would change the result. "
                "Use quantize, or give gemm float32 scales without a block-scaled atom."
            )
        return recode(held, fmt, "nearest_even", "refuse", name)
    if isinstance(source, FloatFormat) and source.bits < 32 and not (rounding or fmt.holds(source)):
        raise OperandTypeError(
            f"{name} is {source.name}, which does not fit in the atom's {fmt.name}. Choose an atom for {source.name}, "
            f"or round it on purpose with convert({name}, {fmt.name!r}) or rounding=."
        )
    # tf32 is stored as f32, and it is the hardware that drops the low bits.
    return recode(held, F32 if stored_wider and not rounding else fmt, rounding or "nearest_even", "refuse", name)
