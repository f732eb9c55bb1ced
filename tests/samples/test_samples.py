from fractions import Fraction
from functools import cache
from typing import get_args

import numpy as np
import pytest
from mock_card import mutated

from mmaengine import MMAEngineError, get_atom
from mmaengine.api.backends import get_backend, run
from mmaengine.equivalence.judging import is_order_independent, real_values
from mmaengine.equivalence.selection import choose_atoms
from mmaengine.isa.hard_inputs import kinds
from mmaengine.isa.roles import ROLES
from mmaengine.numerics.codec import decode
from mmaengine.numerics.formats import Rounding
from mmaengine.samples import sample
from mmaengine.spec import catalog
from mmaengine.support import round_up

BF16 = "SM80_16x8x16_F32BF16BF16F32"
ONE_FOR_EACH_MODEL = choose_atoms(get_backend("reference"))[0]


def label(atom):
    return f"{atom.name}-{atom.arch}"


@pytest.mark.parametrize("atom", ONE_FOR_EACH_MODEL, ids=label)
@pytest.mark.filterwarnings("error")
def test_samples_are_codes_of_the_right_shape(atom):
    for shape in (atom.shape, (1, 1, 1), (3, 2, 2 * atom.shape.k + 5)):
        job = sample(atom, 13, shape=shape)
        assert set(job.operands) == set(atom.operands) - {"d"}
        for role, codes in job.operands.items():
            fmt = atom.operands[role].format
            assert codes.shape == (13, *ROLES[role].shape(atom, *shape[:2], round_up(shape[2], atom.sparse_group or 1)))
            assert codes.dtype == fmt.code_dtype
            assert int(codes.max()) >> fmt.bits == 0


@pytest.mark.parametrize("atom", ONE_FOR_EACH_MODEL, ids=label)
def test_order_independent_sums_are_exact_on_every_model(atom):
    job = sample(atom, 8, "order_independent", shape=(4, 4, 2 * atom.shape.k + 1))
    a, b, c = real_values(job)
    assert np.array_equal(decode(atom.arithmetic.d, run(job, "reference")), a @ b + c)
    assert np.count_nonzero(a @ b) > c.size / 2
    assert atom.types[0] == "s32" or is_order_independent(job).all()


def test_what_is_called_order_independent_is_exact():
    atom = get_atom("XE_8x16x16_F32F16F16F32")
    job = sample(atom, 110)
    a, b, c = real_values(job)
    chosen = np.argwhere(is_order_independent(job))
    assert 10 < len(chosen) < c.size / 2
    for entry, i, j in chosen[::7]:
        total = Fraction(c[entry, i, j])
        for term in a[entry, i] * b[entry, :, j]:
            total += Fraction(term)
            assert Fraction(float(np.float32(total))) == total


def test_a_seed_decides_everything():
    atom = get_atom(BF16)
    first, again, other = (sample(atom, 12, seed=seed) for seed in (1, 1, 2))
    assert all(np.array_equal(x, y) for x, y in zip(first.operands.values(), again.operands.values(), strict=True))
    assert not np.array_equal(first.a, other.a)


def test_each_kind_holds_what_its_name_says():
    atom = get_atom(BF16, "sm90")
    jobs = {kind: sample(atom, 40, kind) for kind in kinds(atom)}
    d = {kind: decode(atom.arithmetic.d, run(job, "reference")) for kind, job in jobs.items()}
    assert np.isfinite(d["normal"]).all()
    assert 0.05 < np.isinf(d["overflow"]).mean() < 0.9
    assert ((d["underflow"] != 0) & (abs(d["underflow"]) < 2.0**-126)).mean() > 0.3
    assert ((jobs["subnormals"].a & 0x7F80 == 0) & (jobs["subnormals"].a & 0x7F != 0)).mean() > 0.2
    assert (jobs["zeros"].a == 0x8000).mean() > 0.1
    assert len(np.unique(jobs["specials"].a[jobs["specials"].a & 0x7FFF > 0x7F80])) > 20
    assert min(check(d["specials"]).mean() for check in (np.isnan, np.isinf, np.isfinite)) > 0.1
    a, b, c = real_values(jobs["cancellation"])
    assert (abs(d["cancellation"]) < (abs(a) @ abs(b) + abs(c)) / 256).mean() > 0.3


def test_integers_reach_both_limits():
    atom = get_atom("SM80_16x8x32_S32S8S8S32_SATURATE")
    d = run(sample(atom, 20), "reference").view(np.int32)
    assert min((d == 2**31 - 1).mean(), (d == -(2**31)).mean()) > 0.01


@pytest.mark.filterwarnings("error")
def test_users_formats(pytestconfig):
    with catalog.isolated():
        catalog.load_specs(pytestconfig.rootpath / "examples/acme.yaml")
        atom = get_atom("ACME1_8x8x16_F32E3M4E3M4F32")
        assert len(np.unique(sample(atom, 200).a)) == 256
        assert is_order_independent(sample(atom, 5, "order_independent")).all()


def mutations(model):
    for name, value in ((name, getattr(model, name)) for name in model.__struct_fields__):
        if isinstance(value, bool):
            others = [not value]
        elif name in ("group", "cluster", "interleave", "exact_block", "ways") and value:
            others = [value // 2] * (value > 1)
        elif isinstance(value, int) and "nan" not in name:
            others = {value - 1, value + 1} - {0}
        elif value in get_args(Rounding):
            others = set(get_args(Rounding)) - {value}
        elif name.endswith("subnormals"):
            others = ["flush" if value == "keep" else "keep"]
        else:
            others = {"c_joins": {"first", "last"} - {value}}.get(name, [()] if value and type(value) is tuple else [])
        yield from ((name, other) for other in others)


def cannot_show(atom, name, value):
    """Mutations that change no result."""
    unit = atom.arithmetic
    if name == "min_exponent":  # no product has bits that the floor could cut off
        factors = (unit.a, unit.b, *[unit.scale] * 2 * bool(unit.scale))
        lowest = sum(np.log2(fmt.smallest_subnormal) for fmt in factors)
        return lowest >= max(value, unit.model.min_exponent) - unit.model.alignment_bits
    if name == "accumulator_subnormals" and getattr(unit.model, "converts", False):
        return unit.d.name == "f32"  # f16 products and C leave no f32 subnormal
    if name == "rounding" and getattr(unit.model, "alignment_bits", 23) < 14 and not unit.model.result_bits:
        return True  # a sum of terms that are cut so short fits float32
    return (name, value) == ("sum_bits", 33)  # the total is cut to 31 bits, and can lose only one by cancelling


@pytest.mark.parametrize("atom", [atom for atom in ONE_FOR_EACH_MODEL if not atom.sparse_group], ids=label)
def test_a_change_of_any_one_parameter_shows(atom):
    @cache
    def case(seed):
        job = sample(atom, 440, seed=seed, shape=(4, 4, atom.shape.k))
        return job, run(job, "reference")

    for name, value in mutations(atom.arithmetic.model):
        mutant = mutated(atom, **{name: value})
        try:
            _ = mutant.arithmetic
        except MMAEngineError:
            continue
        shows = ((run(job.replace(atom=mutant), "reference") != d).any() for job, d in map(case, range(100)))
        assert cannot_show(atom, name, value) or any(shows), (name, value)


@pytest.mark.parametrize("arguments", [{"kind": "tie"}, {"batch": 0}, {"shape": (1, 0, 1)}, {"shape": (1, 2)}])
def test_bad_requests_are_refused(arguments):
    with pytest.raises(MMAEngineError):
        sample(get_atom(BF16), **arguments)
