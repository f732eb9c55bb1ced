"""Backend cpu against the reference. The two share their arithmetic, so this tests the compiler, lanes and loops."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from random_models import KINDS, builtin_atoms, random_atom, with_model

from mmaengine import convert, gemm, get_arch, get_atom, samples, to_bits
from mmaengine.api.backends import run
from mmaengine.arithmetic.lanes import ACCUMULATOR_WINDOW, PRODUCT_WINDOW
from mmaengine.runtime.drivers import crew, native
from mmaengine.runtime.job import Job
from mmaengine.runtime.models import cpu_grid
from mmaengine.support import round_up

THOROUGH = os.environ.get("CI") == "true"
BF16_ARCHS = ("H100", "A100", "MI100", "MI250", "MI300X", "RDNA3", "RDNA4")


def assert_as_reference(job):
    np.testing.assert_array_equal(run(job, "cpu"), run(job, "reference"), err_msg=repr(job.atom))


def hard_job(atom, seed=0, rows=2):
    """Many small tiles, since one odd value sends a whole block to the wide lanes."""
    k = atom.shape.k if atom.types[0] != atom.types[3] else 2 * atom.shape.k + 1
    k = round_up(k, atom.sparse_group or 1)
    return samples.sample(atom, 400, seed=seed, shape=(rows, rows + 1, k))


def test_every_builtin_model():
    chosen = {(atom.arithmetic if THOROUGH else atom.arithmetic.model): atom for atom in builtin_atoms()}
    for atom in chosen.values():
        assert_as_reference(hard_job(atom))
        if THOROUGH:
            assert_as_reference(hard_job(atom, rows=9))


@pytest.mark.parametrize("kind", KINDS)
def test_models_with_random_parameters(kind):
    for seed in range(25 if THOROUGH else 3):
        assert_as_reference(hard_job(random_atom(kind, seed), seed, rows=(2, 9, 5)[seed % 3]))


def bf16_atom(arch):
    return next(
        atom for atom in builtin_atoms() if atom.arch == get_arch(arch).name and atom.types[:2] == ("f32", "bf16")
    )


@pytest.mark.parametrize(("arch", "rows"), [*((arch, 2) for arch in BF16_ARCHS), ("H100", 9), ("A100", 9)])
def test_both_sides_of_the_narrow_lanes_windows(arch, rows):
    rng, atom = np.random.default_rng(1), bf16_atom(arch)
    edges = [(p, c) for p in (*PRODUCT_WINDOW, 0) for c in (*ACCUMULATOR_WINDOW, p)]
    product, addend = (np.repeat(edges, 150, axis=0) + rng.integers(-4, 5, (150 * len(edges), 2))).T[..., None, None]

    def draw(shape, exponent, type):
        values = rng.choice([-1, 0, 1], (len(product), *shape)) * rng.choice([1, 1, 1.0078125, 1.9921875, 1.3], shape)
        return to_bits(convert(np.ldexp(values, exponent), type))

    split = rng.integers(-70, 70, product.shape)
    a, b = draw((rows, 40), product // 2 + split, "bf16"), draw((40, 3), product - product // 2 - split, "bf16")
    a[::3, :, 16:] &= 0x8000  # the accumulator must then survive by itself
    assert_as_reference(Job(atom, a, b, draw((rows, 3), addend, "f32")))


def test_a_sum_that_overflows_the_narrow_lanes_integers():
    top = convert(np.full((8, 16), 1.9921875), "bf16")
    for c in (1.99, -1.99):
        d = gemm(top * top.dtype.type(np.sign(c)), top.T, c, arch="H100")
        assert abs(d[0, 0]) > 64
        np.testing.assert_array_equal(
            d, gemm(top * top.dtype.type(np.sign(c)), top.T, c, arch="H100", backend="reference")
        )


@pytest.mark.parametrize("arch", BF16_ARCHS)
def test_ordinary_data_stays_on_narrow_lanes(arch, monkeypatch):
    compiled, kernel = [], cpu_grid._kernel
    monkeypatch.setattr(
        cpu_grid, "_kernel", lambda unit, narrow, *tile: compiled.append(narrow) or kernel(unit, narrow, *tile)
    )
    a = convert(np.random.default_rng(0).normal(size=(8, 300)), "bf16")
    gemm(a, a.T, arch=arch)
    assert compiled == [True]


@pytest.mark.parametrize(
    "name", ["SM90_64x8x16_F32BF16BF16F32", "CDNA3_16x16x4_F32F32F32F32", "SM120_16x8x64_F32E2M1E2M1F32_NV"]
)
def test_any_size_strides_and_thread_count(name, monkeypatch):
    rng = np.random.default_rng(2)
    for threads, shape in enumerate([(1, 1, 1), (1, 70, 300), (301, 37, 45), (5, 530, 130), (67, 9, 513)], 1):
        monkeypatch.setenv("MMAENGINE_THREADS", str(threads))
        job = samples.sample(get_atom(name), 2, "normal", seed=threads, shape=shape)
        job.a[1, -1, -1] = np.iinfo(job.a.dtype).max if job.a.itemsize > 1 else 7  # a NaN in the last block only
        reorder = [
            np.asfortranarray,
            lambda x: x[:, ::-1, ::-1].copy()[:, ::-1, ::-1],
            lambda x: x.repeat(2, 2)[..., ::2],
        ]
        strided = job.map(lambda x, reorder=reorder: rng.choice(reorder)(x))
        np.testing.assert_array_equal(run(strided, "cpu"), run(job, "reference"))


@pytest.mark.parametrize(
    ("name", "k", "group"), [("S32S8S8S32", 1024, None), ("F32F16F16F32", 15, 3), ("F32F16F16F32", 256, 128)]
)
def test_a_users_unusual_k(name, k, group):
    atom = get_atom(f"SM80_16x8x16_{name}")
    model = msgspec.structs.replace(atom.implementation.model, group=group)
    assert_as_reference(hard_job(with_model(replace(atom, shape=atom.shape._replace(k=k)), model)))


def test_padding_that_reaches_past_what_is_decoded_at_once():
    atom = get_atom("SM80_16x8x16_F32F16F16F32")
    atom = with_model(
        replace(atom, shape=atom.shape._replace(k=15)), msgspec.structs.replace(atom.arithmetic.model, group=3)
    )
    for k in range(120, 128):
        assert_as_reference(samples.sample(atom, 11, shape=(2, 3, k)))


def test_threads_may_call_at_once():
    a = convert(np.random.default_rng(3).normal(size=(200, 200)), "bf16")
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda arch: gemm(a, a, arch=arch), BF16_ARCHS * 2))
    for arch, result in zip(BF16_ARCHS * 2, results, strict=True):
        np.testing.assert_array_equal(result, gemm(a, a, arch=arch))


def run_python(program, **environment):
    prelude = "import os, numpy as np, mmaengine as me\n"
    prelude += "a = me.convert(np.random.default_rng(0).normal(size=(300, 300)), 'bf16')\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + program], env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes():
    program = "d = me.gemm(a, a, arch='H100')\nif not os.fork():\n"
    program += " print((me.gemm(a, a, arch='H100') == d).all(), flush=True); os._exit(0)\nos.wait()"
    assert run_python(program, MMAENGINE_THREADS="4").communicate(timeout=120)[0] == "True\n"


def test_a_thread_that_outlives_the_main_one_computes():
    program = "import threading as t\nd = me.gemm(a, a, arch='H100')\n"
    program += (
        "t.Thread(target=lambda: t.main_thread().join() or print((me.gemm(a, a, arch='H100') == d).all())).start()"
    )
    assert run_python(program, MMAENGINE_THREADS="4").communicate(timeout=120)[0] == "True\n"


def test_eight_processes_share_an_empty_cache(tmp_path):
    program = "print((me.gemm(a[:9], a, arch='H100') == me.gemm(a[:9], a, arch='H100', backend='reference')).all())"
    children = [run_python(program, MMAENGINE_CACHE=str(tmp_path)) for _ in range(8)]
    assert [child.communicate(timeout=120)[0] for child in children] == ["True\n"] * 8
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert run_python(program, MMAENGINE_CACHE=str(tmp_path)).communicate(timeout=120)[0] == "True\n"
    assert run_python(program, MMAENGINE_CACHE=str(entry / "not a folder")).communicate(timeout=120)[0] == "True\n"


def test_ctrl_c_stops_the_work_that_is_left(monkeypatch):
    monkeypatch.setenv("MMAENGINE_THREADS", "2")
    caller, interrupted, done = threading.current_thread(), threading.Event(), []

    def work(first, last):
        done.append(first)
        if threading.current_thread() is caller:
            interrupted.set()
            raise KeyboardInterrupt
        interrupted.wait()

    with pytest.raises(KeyboardInterrupt):
        native.share_out(work, 10**7, 1, "")
    assert 0 < len(done) < 10**7


def test_long_blocks_are_handed_out_one_at_a_time(monkeypatch):
    monkeypatch.setenv("MMAENGINE_THREADS", "2")
    turns = []
    crew.run(lambda arguments, first, last: turns.append((first, last)), (), 64, total=40, at_once=1, brief=3)
    assert sorted(turns) == [(at, at + 1) for at in range(40)]


def test_another_librarys_flush_mode_changes_nothing():
    torch = pytest.importorskip("torch")
    job = samples.sample(get_atom("CDNA3_16x16x4_F32F32F32F32"), 20, "subnormals")
    expected = run(job, "reference")
    torch.set_flush_denormal(True)
    try:
        got, converted = run(job, "cpu"), to_bits(convert(2.0**-130, "bf16", "up"))
        with pytest.raises(RuntimeError, match="flushes subnormals"):
            run(job, "reference")
    finally:
        torch.set_flush_denormal(False)
    np.testing.assert_array_equal(got, expected)
    assert converted == 8
