"""Atoms for tests of arithmetic: one for each built-in arithmetic, and some with parameters that no built-in has."""

import random
from dataclasses import replace
from functools import cache

import mmaengine
from mmaengine import arithmetic
from mmaengine.errors import SpecError
from mmaengine.spec import catalog

ROUNDINGS = ("nearest_even", "nearest_away", "toward_zero", "up", "down", "odd")
TININESS = ("result", "unbounded", "exact")
SUBNORMALS = ("keep", "keep", "flush", "flush_to_positive", "flush_f32_range")
FLOAT_ATOMS = (
    *("SM80_16x8x16_F32BF16BF16F32", "SM80_16x8x16_F32F16F16F32", "SM80_16x8x8_F32TF32TF32F32"),
    *("SM80_16x8x16_F16F16F16F16", "XE_8x16x16_BF16BF16BF16BF16"),
    *("SM89_16x8x32_F32E4M3E5M2F32", "CDNA3_16x16x32_F32E5M2FNUZE4M3FNUZF32"),
)
# Of CDNA4's hundred such atoms, which are slow and differ only in their formats, these have every format.
F8F6F4 = ("32x32x64_F32E4M3E5M2F32", "32x32x64_F32E2M3E3M2F32_MX", "16x16x128_F32E2M1E4M3F32_MX")
KINDS = ("Fused", "Exact", "Pairwise", "Staged", "OnesComplement", "Clustered", "FmaChain", "Integer")


@cache
def builtin_atoms():
    """For each distinct arithmetic, the dense atom with the smallest tile."""
    found = {}
    for entry in sorted(catalog.entries(), key=lambda entry: entry.shape):
        for arch, implementation in entry.implementations.items():
            key = (implementation.model_name, entry.types, entry.shape.k, entry.scale_type, entry.scale_block)
            is_repeat = implementation.model_name == "cdna4_f8f6f4" and entry.name.split("_", 1)[1] not in F8F6F4
            if not is_repeat and not entry.sparse_group:
                found.setdefault(key, (entry, arch))
    return [entry.on(arch) for entry, arch in found.values()]


def with_model(atom, model):
    changed = replace(atom, implementations={atom.arch: replace(atom.implementation, model=model)})
    assert changed.arithmetic.model == model  # raises SpecError if the model does not fit
    return changed


def _parameters(kind, atom, rng):
    def maybe(value):
        return value if rng.random() < 0.35 else None

    def nan():
        width = d.fraction_bits
        return rng.getrandbits(1) << (d.bits - 1) | ((1 << d.exponent_bits) - 1) << width | rng.randrange(1, 1 << width)

    d = atom.operands["d"].format
    group = rng.choice([size for size in (1, 2, 4, 8, 16, 32, 64) if size <= atom.shape.k])
    if kind == "Integer":
        return {"saturate": rng.random() < 0.8, "group": group}
    common = {"group": group, "nan": nan(), "input_subnormals": rng.choice(SUBNORMALS)}
    bits, narrowing = rng.randint(8, 36), rng.choice([None, *ROUNDINGS]) if d.bits < 32 else None
    rdna = {"alignment_bits": bits, "leading_bits": bits + rng.randint(-2, 6), "narrowing": narrowing}
    rdna |= {"operand_nan": nan(), "product_nan": nan()}
    run = rng.choice((0, 0, 2, 4, 8))
    lowest = -126 if narrowing else d.min_exponent
    return (
        common
        | {
            "Fused": {
                "alignment_bits": bits,
                "alignment_rounding": rng.choice(ROUNDINGS),
                "rounding": rng.choice(ROUNDINGS),
                "accumulator_subnormals": rng.choice(SUBNORMALS),
                "min_exponent": maybe(lowest - rng.randint(-2, 14)),
                "result_bits": maybe(rng.randint(6, 22)),
                "interleave": maybe(rng.choice((1, 2, 4))),
                "c_joins": maybe("last") or "first",
                "widen_to": maybe(rng.choice(("f16", "bf16"))) if atom.operands["a"].format.bits == 8 else None,
                "narrowing": narrowing,
                "converts": bool(narrowing) and group < 4,
            },
            "Exact": {
                "rounding": rng.choice(ROUNDINGS),
                "signed_zero": rng.random() < 0.5,
                "accumulator_subnormals": rng.choice(SUBNORMALS),
                "tininess": rng.choice(TININESS),
                "stride": maybe(rng.choice((2, 4))) or 1,
                "partial_sum": maybe(rng.choice(("f16", "f32"))),
                "narrowing": narrowing,
            },
            "Pairwise": {
                "accumulator_subnormals": rng.choice(SUBNORMALS),
                "rounding": maybe("odd") or rng.choice(ROUNDINGS),
                "tininess": rng.choice(TININESS),
            },
            "Staged": {
                "alignment_bits": bits,
                "sum_bits": bits + rng.randint(0, 6),
                "total_bits": rng.randint(22, 36),
                "ways": rng.choice((1, 2, 4)),
                "c_reach": maybe(bits + rng.randint(-2, 6)),
            },
            "OnesComplement": rdna,
            "Clustered": rdna | {"cluster": rng.choice((1, 2, 4, 8))},
            "FmaChain": {
                "group": 1,
                "nan_priority": tuple(rng.sample("abc", rng.randint(0, 3))),
                "k_order": tuple(rng.sample(range(run), run)),
                "chains": rng.choice((1, 1, 2, 4)),
                "c_joins": maybe("last") or "first",
                "accumulator_subnormals": rng.choice(SUBNORMALS),
                "tininess": rng.choice(TININESS),
            },
        }[kind]
    )


def random_atom(kind, seed):
    """A built-in atom's formats with a random model of that kind."""
    rng = random.Random(f"{kind} {seed}")
    names = ("SM80_16x8x32_S32S8U8S32", "SM80_16x8x64_S32S4S4S32") if kind == "Integer" else FLOAT_ATOMS
    while True:
        atom = mmaengine.get_atom(rng.choice(names))
        try:
            return with_model(atom, getattr(arithmetic, kind)(**_parameters(kind, atom, rng)))
        except SpecError:
            continue


def arrays_of(job):
    return {role: mmaengine.from_bits(codes, job.atom.operands[role].format) for role, codes in job.operands.items()}
