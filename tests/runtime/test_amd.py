"""The AMD backend, with its HIP kernels run on the CPU around a stand-in for the builtin."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from stand_ins.amd import AmdStandIn, HostAsCard, launch_on_host
from stand_ins.cases import assert_like_reference, awkward_views, large_shape, packed, ragged_shape, some, with_digits

from mmaengine import gemm, mma
from mmaengine.api.registers import unpack
from mmaengine.errors import ArgumentError, BackendError, UnsupportedError
from mmaengine.isa.hard_inputs import kinds
from mmaengine.isa.layout import Digit
from mmaengine.runtime.drivers import cupy as cupy_runtime
from mmaengine.runtime.drivers import cupy_memory
from mmaengine.runtime.drivers.cupy_memory import arch_of_target
from mmaengine.runtime.hardware.amd import AmdBackend
from mmaengine.samples import sample
from mmaengine.spec.catalog import atoms, get_atom

F16 = "CDNA3_16x16x16_F32F16F16F32"


@pytest.mark.parametrize("arch", ["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_every_kernel_of_every_atom_equals_the_reference(arch):
    backend, found = AmdStandIn(arch), some(atoms(arch=arch), 9)
    jobs = [(sample(atom, 5 * atom.blocks), sample(atom, 2, shape=ragged_shape(atom))) for atom in found]
    backend.compile_for([job for pair in jobs for job in pair])
    for atom, (tiles, ragged) in zip(found, jobs, strict=True):
        expected = assert_like_reference(backend, tiles)
        assert_like_reference(backend, ragged)
        registers = backend.run_registers(atom, packed(tiles))
        assert (unpack(registers, atom, "d").view(expected.dtype).reshape(expected.shape) == expected).all(), atom


@pytest.mark.parametrize("name", [F16, "CDNA3_4x4x4_F32F16F16F32_16B"])
def test_any_strides_batch_and_launch_size(name, monkeypatch):
    monkeypatch.setattr(AmdStandIn, "most_groups", 1)
    backend, atom = AmdStandIn(), get_atom(name)
    jobs = (sample(atom, 67), sample(atom, 3, shape=(35, 17, 20)), sample(atom, 1, shape=(1, 1, 1)))
    views = [view for job in jobs for view in awkward_views(job)]
    backend.compile_for(views)
    for view in views:
        assert_like_reference(backend, view)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_the_large_tiling(arch):
    backend, found = AmdStandIn(arch), [atom for atom in atoms(arch=arch) if atom.blocks == 1]
    jobs = [sample(atom, 1, kinds(atom)[0], shape=large_shape(atom)) for atom in some(found[::3], 20)]
    jobs += [jobs[0].replace(a=jobs[0].a.mT.copy().mT, b=jobs[0].b.mT.copy().mT)]
    backend.compile_for(jobs)
    for job in jobs:
        assert_like_reference(backend, job)


def test_public_functions_take_the_devices_architecture():
    a, b = np.random.default_rng(0).standard_normal((2, 40, 40)).astype(np.float16)
    for arch in ("gfx90a", "gfx1100"):
        on_device = gemm(a, b, backend=AmdStandIn(arch), split_k=2)
        assert on_device.tobytes() == gemm(a, b, arch=arch, backend="reference", split_k=2).tobytes()
    tile = mma(a[:16, :16], b[:16, :16], atom="v_mfma_f32_16x16x16f16", backend=AmdStandIn("gfx908"))
    assert tile.tobytes() == gemm(a[:16, :16], b[:16, :16], arch="MI100", backend="reference").tobytes()


def test_wrong_layouts_fail():
    atom = get_atom("RDNA4_16x16x16_F32F16F16F32")
    lanes_swapped = with_digits(atom, "a", lane=(Digit(2, "m", 2), Digit(2, "m"), Digit(4, "m", 4), Digit(2, "k", 4)))
    k_reordered = atom  # eight consecutive k in each lane: the same sum in real arithmetic
    for role, axis in ("am", "bn"):
        k_reordered = with_digits(k_reordered, role, lane=(Digit(16, axis), Digit(2, "k", 8)), slot=(Digit(8, "k"),))
    for wrong in (lanes_swapped, k_reordered):
        with pytest.raises(AssertionError, match="differ from the reference"):
            assert_like_reference(AmdStandIn("gfx1201"), sample(wrong, 4, "normal"))


def test_a_kernel_that_flushes_subnormals_fails_its_trial(monkeypatch):
    def download(self, codes):
        return np.where(codes & 0x7F800000, codes, 0)

    monkeypatch.setattr(HostAsCard, "download", download)
    with pytest.raises(BackendError, match="has the bits 0x0, not 0x4"):
        AmdStandIn().multiply(sample(get_atom("CDNA3_16x16x4_F32F32F32F32")))


@pytest.mark.parametrize(
    ("target", "name", "message"),
    [
        ("gfx942", "CDNA2_16x16x16_S32S8S8S32", "has no CDNA2"),
        ("gfx1201", "RDNA3_16x16x16_F32F16F16F32", "has no RDNA3"),
        ("gfx942", "XE_8x16x16_F32F16F16F32", "no hip binding"),
    ],
)
def test_an_atom_that_the_chip_lacks_never_reaches_the_compiler(target, name, message):
    backend, atom = AmdStandIn(target), get_atom(name)
    for attempt in (lambda: backend.check(atom), lambda: backend.multiply(sample(atom))):
        with pytest.raises(UnsupportedError, match=message):
            attempt()


def test_chips_are_known_by_their_whole_target():
    assert arch_of_target("MI300X", "gfx942:sramecc+:xnack-") == "gfx942"
    assert arch_of_target("RX 7800 XT", "gfx1101") == "gfx1100"
    for target, message in [("gfx1250", "has no model"), ("gfx1030", "no matrix engine"), ("gfx9420", "not know")]:
        with pytest.raises(BackendError, match=message):
            arch_of_target("A card", target)


def test_registers_of_the_wrong_shape_are_refused():
    atom = get_atom(F16)
    registers = packed(sample(atom, 2))
    with pytest.raises(ArgumentError, match=r"takes uint32 \(2, 64, 4\)"):
        AmdStandIn().run_registers(atom, registers | {"c": registers["c"][:1]})


@pytest.mark.parametrize(
    ("change", "message"), [({"carrier": "float; boom()"}, "carrier"), ({"layout": "opaque"}, "no register layout")]
)
def test_operands_that_no_kernel_can_hold(change, message):
    atom = get_atom(F16)
    with pytest.raises(UnsupportedError, match=message):
        AmdBackend().emit(replace(atom, operands={**atom.operands, "a": replace(atom.operands["a"], **change)}))


def test_a_name_stays_in_its_comment():
    source = AmdBackend().emit(replace(get_atom(F16), name="X\n#error {{ 1 }} \\"))
    assert source.splitlines()[0].startswith("// X??error ?? 1 ?? ? on gfx942")


@pytest.fixture
def rocm(monkeypatch, tmp_path):
    """CuPy's ROCm build with two cards, as far as the backend uses it. Its "code objects" are their source."""
    log = SimpleNamespace(ordinal=0, options=[], loads=[], atom=None)
    targets = [b"gfx942:sramecc+:xnack-", b"gfx1201"]

    class Array(np.ndarray):
        data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

        def get(self):
            return np.array(self)

    class Module:
        def load(self, binary):
            self.source, self.ordinal = binary.rstrip(b"\0").decode(), log.ordinal
            log.loads.append(log.ordinal)

        def get_function(self, name):
            assert f" {name}(" in self.source
            return self.launch

        def launch(self, grid, block, arguments, shared_bytes):
            assert self.ordinal == log.ordinal
            assert f"MMA_KERNEL({block[0]})" in self.source
            launch_on_host(self.source, log.atom, *grid, *block, arguments)

    runtime = SimpleNamespace(
        is_hip=True,
        getDevice=lambda: log.ordinal,
        getDeviceProperties=lambda i: {"name": b"Mock", "gcnArchName": targets[i], "multiProcessorCount": 1},
        driverGetVersion=lambda: 7,
        runtimeGetVersion=lambda: 7,
    )
    hiprtc = SimpleNamespace(
        createProgram=lambda source, *_: source,
        compileProgram=lambda program, options: log.options.append(options),
        getPTX=str.encode,
        destroyProgram=lambda program: None,
    )
    cuda = SimpleNamespace(runtime=runtime, Module=Module)
    cupy = SimpleNamespace(cuda=cuda, ndarray=Array, empty=Array, asarray=lambda x: x.view(Array), asnumpy=Array.get)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs.nvrtc", hiprtc)
    monkeypatch.setenv("MMAENGINE_CACHE", str(tmp_path))
    caches = [
        value
        for module in (cupy_runtime, cupy_memory)
        for value in vars(module).values()
        if hasattr(value, "cache_clear")
    ]
    for cached in caches:
        cached.cache_clear()
    yield log
    for cached in caches:
        cached.cache_clear()


def test_launching_through_cupy(rocm):
    backend = AmdBackend()
    for rocm.ordinal, name in enumerate([F16, "RDNA4_16x16x16_F32BF16BF16F32_W64"]):
        rocm.atom = get_atom(name)
        assert backend.device().arch == rocm.atom.arch
        for seed in (0, 1):
            assert_like_reference(backend, sample(rocm.atom, 2, seed=seed, shape=(20, 3, 17)))
    assert rocm.loads == [0, 0, 1, 1]  # on each card, the trial's kernel and the gemm
    assert {"--offload-arch=gfx942:sramecc+:xnack-", "-fdenormal-fp-math=ieee"} <= set(rocm.options[0])
    assert {"--offload-arch=gfx1201", "-mwavefrontsize64"} <= set(rocm.options[2])
    assert not [option for option in rocm.options[0] if "flush" in option or "fmad" in option]


def test_cupys_cuda_build_is_not_taken_for_rocm(rocm):
    sys.modules["cupy"].cuda.runtime.is_hip = False
    with pytest.raises(BackendError, match=r"CUDA build.*\[rocm\]"):
        AmdBackend().device()


@pytest.mark.parametrize("name", ["CDNA3_16x16x32_F32F16F16F32_SPARSE", "RDNA4_16x16x32_S32S4U4S32_SPARSE_W64"])
def test_each_selector_reads_its_own_set(name):
    first = get_atom(name)
    backend, jobs = (
        AmdStandIn(first.arch),
        [sample(first.with_selector(n), 3, "normal") for n in range(first.selectors)],
    )
    misread = jobs[1].replace(
        atom=replace(jobs[1].atom, bindings={"hip": first.bindings["hip"].replace("$selector", "0")})
    )
    backend.compile_for([*jobs, misread])
    for job in jobs:
        assert_like_reference(backend, job)
    with pytest.raises(AssertionError, match="differ from the reference"):
        assert_like_reference(backend, misread)
