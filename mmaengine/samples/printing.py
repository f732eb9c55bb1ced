"""A few terms as a formula, and as a program that repeats a result."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ..isa import FACTORS, ROLES, SCALE_OF, kept_k
from ..numerics import FloatFormat, Format, decode
from ..runtime import Array, Job
from ..spec.catalog import spec_paths
from ..support import spell_keywords


class Call(NamedTuple):
    """Of mma or gemm."""

    keywords: Mapping[str, object]
    conversions: Mapping[str, str] = {}  # for an operand, what to pass in its place
    remark: str = ""


def spell(fmt: Format, code: int) -> str:
    """A code's value, exactly: in decimal if it is of ordinary size, and else as a significand and a power of two."""
    value = decode(fmt, np.array([code], fmt.code_dtype))[0].item()
    if not isinstance(fmt, FloatFormat) or not np.isfinite(value):
        return str(value)
    if value == 0 or 0.25 <= abs(value) < 1024:
        return str(value).removesuffix(".0")
    fraction, exponent = np.frexp(value)
    return f"{2 * fraction}*2^{exponent - 1}".replace("1.0*", "")


def formula(dot: Job) -> str:
    """The dot product in one line, as in `1.5 x 2^-3 [k=0] + 2 [C]`. Terms of +0 are left out."""
    group, sign = dot.atom.sparse_group, " xor " if dot.atom.arithmetic.traits.xors else " x "
    ks, dot = kept_k(dot.index.ravel(), group) if group else range(dot.extents[3]), dot.densified()
    formats = {role: each.format for role, each in dot.atom.operands.items()}
    codes = {role: each.ravel() for role, each in dot.operands.items() if role not in SCALE_OF.values()}
    codes |= {role: dot.scales_by_k(factor).ravel() for factor, role in SCALE_OF.items() if role in dot.operands}
    terms = [
        sign.join(spell(formats[role], codes[role][k]) for role in codes if role != "c") + f" [k={ks[k]}]"
        for k in np.flatnonzero(codes["a"] | codes["b"])
    ]
    if codes["c"][0] or not terms:
        terms.append(f"{spell(formats['c'], codes['c'][0])} [C]")
    return " + ".join(terms)


def spell_array(array: Array, spell_item: Callable[[Any], str]) -> str:
    """Nested lists, with long runs folded."""
    if not np.ndim(array):
        return spell_item(array)
    runs = [(text, len(list(run))) for text, run in groupby(spell_array(each, spell_item) for each in array)]
    return f"[{', '.join(f'*[{text}] * {n}' if n > 3 else ', '.join([text] * n) for text, n in runs)}]"


def program(operands: Mapping[str, str], calls: Sequence[Call], function: str = "gemm", shown: str = "") -> list[str]:
    """The lines that define each operand and make each call. They print its result `d`, or else what `shown` says."""
    specs = ", ".join(repr(str(path)) for path in spec_paths())
    lines = [f"load_specs({specs})"] if specs else []
    lines += [f"{role} = {operands[role]}" for role in ROLES if role in operands]
    for keywords, conversions, remark in calls:
        passed = {role: conversions.get(role, role) for role in ROLES if role in operands}
        arguments = [text if role in (*FACTORS, "c") else f"{role}={text}" for role, text in passed.items()]
        call = f"{function}({', '.join([*arguments, spell_keywords(keywords)])})"
        lines += [f"d = {call}", f"print({shown})"] if shown else [f"print({call})  # {remark}"]
    used = re.findall(r"\b(FunctionBackend|convert|from_bits|gemm|load_specs|mma|to_bits)\(", " ".join(lines))
    return [f"from mmaengine import {', '.join(sorted(set(used)))}", *lines]


def snippet(job: Job, calls: Sequence[Mapping[str, object]], at: tuple[int, int] = (0, 0)) -> str:
    """A program that takes a dot product or tile bit for bit, and prints one output's value and bits for each call."""
    types = {role: operand.format.name for role, operand in job.atom.operands.items()}
    operands = {role: f'from_bits({spell_array(x[0], hex)}, "{types[role]}")' for role, x in job.operands.items()}
    shown = f'd{list(at)}, hex(to_bits(d, "{types["d"]}"){list(at)})'
    return "\n".join(
        program(operands, list(map(Call, calls)), "mma" if job.extents[1:] == job.atom.shape else "gemm", shown)
    )
