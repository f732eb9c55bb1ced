"""Schedules inside the CPU's kernel, against the same steps taken one at a time."""

import os

import numpy as np
import pytest
from schedules import random_call, same_bits

from mmaengine import Schedule, gemm, get_atom, get_backend, samples
from mmaengine.runtime import Backend
from mmaengine.runtime.models import cpu_schedules

CPU = get_backend("cpu")
ORDERS = [
    {"promote_every": 64, "out_type": "bf16"},
    {"split_every": 96, "join": "halves"},
    {"leftover_first": 128},
    {"stripes": 3},
    {"stripes": 4, "stripe_length": 1},
    {"k_order": (0, 2, 1, 3), "split_k": 2},
]


@pytest.fixture(autouse=True)
def from_the_first_call(monkeypatch):
    monkeypatch.setattr(cpu_schedules, "_CALLS_IN_STEPS", 0)
    cpu_schedules._plan.cache_clear()


def by_columns(codes):
    return codes.swapaxes(1, 2).copy().swapaxes(1, 2)


def assert_same_as_in_steps(job, **options):
    d = cpu_schedules.run_scheduled(job, Schedule(**options))
    assert d is not None
    assert same_bits(d, Backend.compute(CPU, job, Schedule(**options))), options


@pytest.mark.parametrize("shape", [(1, 150, 403), (70, 3, 403), (37, 45, 403)])
def test_orders_on_hard_inputs_in_either_layout(shape):
    job = samples.sample(get_atom("SM75_16x8x8_F32F16F16F32", "H100"), 12, shape=shape)
    for options in ORDERS:
        assert_same_as_in_steps(job, **options)
        assert_same_as_in_steps(job.map(by_columns).replace(c=None), **options)


@pytest.mark.parametrize(
    "name", ["SM120_16x8x64_F32E2M1E2M1F32_NV", "SM80_16x8x32_F32F16F16F32_SPARSE", "SM80_8x8x4_F64F64F64F64"]
)
def test_parts_of_scaled_sparse_and_wide_atoms(name):
    for shape in (5, 7, 456), (20, 2, 456):
        job = samples.sample(get_atom(name), 6, shape=shape)
        assert_same_as_in_steps(job, split_every=128, part_type="bf16")
        assert_same_as_in_steps(job.map(by_columns), split_every=64)


def test_many_parts_shrink_the_blocks():
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in [(300, 257), (257, 530), (300, 530)])
    options = {"type": "f32", "split_every": 4, "join": "halves", "alpha": 0.3, "bias": c[0]}
    rows = [0, 143, 144, 299]
    assert same_bits(gemm(a, b, c, **options)[rows], gemm(a[rows], b, c[rows], **options, backend="reference"))


def test_random_mixtures_give_the_references_bits():
    for seed in range(100, 400 if os.environ.get("CI") == "true" else 108):
        call = random_call(seed, *[(0, 0), (50, 0), (0, 70), (20, 35)][seed % 4])
        call["b"] = np.asarray(call["b"], order="CF"[seed // 4 % 2])
        assert same_bits(gemm(**call), gemm(**call, backend="reference")), seed
