"""An atom's operands and `ptx` binding, as the inline assembly of a CUDA kernel."""

import json
from collections.abc import Mapping, Sequence
from string import Template

from ....codegen.device_code import ENTRY, Dialect
from ....codegen.fragments import Fragment, fragments
from ....errors import UnsupportedError
from ....isa import FACTORS, Atom
from ...drivers.cupy import Gpu, Kernel


def _variables(fragment: Fragment) -> list[tuple[str, str]]:
    """(constraint, C expression) for each word."""
    return [("r" if fragment.word_bits == 32 else "l", f"{fragment.role}.word[{i}]") for i in range(fragment.words)]


def assembly(
    text: str, operands: Mapping[str, Fragment | tuple[str, str]], writes: str = "", mode: str = "=", **options: str
) -> str:
    """An `asm` statement. `$name` in `text` is a fragment's registers, one (constraint, expression) or an option."""
    outputs: list[str] = []
    inputs: list[str] = []
    spelled = {}
    for name in sorted(operands, key=lambda name: name != writes):
        operand = operands[name]
        variables = _variables(operand) if isinstance(operand, Fragment) else [operand]
        numbers = ", ".join(f"%{len(outputs) + len(inputs) + i}" for i in range(len(variables)))
        is_vector = isinstance(operand, Fragment) and operand.residence != "shared" and name != "index"
        spelled[name] = f"{{{numbers}}}" if is_vector else numbers
        side, prefix = (outputs, mode) if name == writes else (inputs, "")
        side += [f'"{prefix}{constraint}"({expression})' for constraint, expression in variables]
    literal = json.dumps(Template(text.replace("%", "%%")).safe_substitute(spelled | options))
    return f'asm volatile({literal}\n    : {_wrapped(outputs)}\n    : {_wrapped(inputs)} : "memory");'


def _wrapped(items: Sequence[str]) -> str:
    return ",\n      ".join(", ".join(items[start : start + 6]) for start in range(0, len(items), 6))


def _wmma_transfers(atom: Atom, parts: Mapping[str, Fragment]) -> dict[str, str]:
    """The statements that load opaque A, B and C from shared memory and store D there."""
    statements = {}
    for role, part in parts.items():
        if part.residence == "opaque":
            order, type = "col" if role == "b" else "row", "b1" if part.format.bits == 1 else part.format.name
            tail = "{}.sync.aligned.{}.m{}n{}k{}.shared.{}".format(role, order, *atom.shape, type)
            text = (
                f"wmma.store.{tail} [$at], $d, $pitch;" if role == "d" else f"wmma.load.{tail} ${role}, [$at], $pitch;"
            )
            operands = {role: part, "at": ("r", "address"), "pitch": ("r", "pitch")}
            statements[role] = assembly(text, operands, writes="" if role == "d" else role)  # type: ignore[arg-type]
    return statements


def ptx_dialect(atom: Atom) -> Dialect:
    if atom.lanes not in (32, 128):
        raise UnsupportedError(f"{atom.name} has {atom.lanes} lanes, but a warp has 32 and a warpgroup 128.")
    parts = fragments(atom)
    binding = atom.bindings["ptx"]
    in_place = "c" not in Template(binding).get_identifiers()
    in_shared = [role for role in FACTORS if parts[role].residence == "shared"]
    if in_shared:
        binding = (
            f"wgmma.fence.sync.aligned; {binding} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        )
    operands = {role: part for role, part in parts.items() if not (in_place and role == "c")}
    transpose = ", ".join("0" for _ in in_shared)
    return {
        "language": "cuda",
        "hooks": "nvidia/cuda.j2",
        "in_place": in_place,
        "statement": assembly(
            binding,
            operands,
            writes="d",
            mode="+" if in_place else "=",
            transpose=transpose,
            selector=str(atom.selector),
        ),
        "transfers": _wmma_transfers(atom, parts),
    }


def load_kernel(
    gpu: Gpu, atom: Atom, source: str, shared_bytes: int = 0, entry: str = ENTRY, options: Sequence[str] = ()
) -> Kernel:
    """For the chip's own target: sm_90a rather than sm_90, which has no wgmma."""
    own = f"{gpu.target}a" if f"{gpu.target}a" in atom.implementation.architecture.targets else None
    return Kernel(source, entry, options, target=own, shared_bytes=shared_bytes)
