"""The AMD backend with its HIP text compiled for the CPU. The builtin is AMD's placement and the model."""

import re
from functools import partial

import numpy as np

from mmaengine.api.backends import get_backend
from mmaengine.codegen.device_code import ENTRY
from mmaengine.runtime.drivers.cupy_memory import arch_of_target
from mmaengine.runtime.drivers.host import HostMemory
from mmaengine.runtime.drivers.host_kernels import HostLibrary
from mmaengine.runtime.hardware.amd import AmdBackend
from mmaengine.runtime.hardware.matrices import matrices_at
from mmaengine.runtime.job import Job
from mmaengine.runtime.memory import Device

from . import placements
from .toolchains import joined

OPERAND_BYTES = 128
BUILTINS = """
template <class A, class B, class C> static C instruction(A a, B b, C c, ...) {
  char operands[3][128];
  static_assert(sizeof(C) <= 128);
  memcpy(operands[0], &a, sizeof a), memcpy(operands[1], &b, sizeof b), memcpy(operands[2], &c, sizeof c);
  mma_host_instruction("", operands, sizeof operands, &c, sizeof c);
  return c;
}
template <class A, class C> static C integer_wmma(bool, A a, bool, A b, C c, bool) { return instruction(a, b, c); }
// The scales ride in the spare bytes after A and B.
template <class A, class C>
static C scaled_mfma(A a, A b, C c, int, int, int byte_a, int scale_a, int byte_b, int scale_b) {
  struct { A codes; int scale; } with_a = {a, scale_a >> 8 * byte_a}, with_b = {b, scale_b >> 8 * byte_b};
  return instruction(with_a, with_b, c);
}
// So does the index, after A. The stand-in takes its set 0.
template <class A, class B, class C> static C swmmac(A a, B b, C c, unsigned index) {
  struct { A codes; char gap[32 - sizeof(A)]; unsigned index; } with_index = {a, {}, index};
  return instruction(with_index, b, c);
}
template <class A, class B, class C> static C integer_swmmac(bool, A a, bool, B b, C c, unsigned index, bool) {
  return swmmac(a, b, c, index);
}
// A set has two bits for each of A's values.
template <int value_bytes, class A, class B, class C> static C smfmac(A a, B b, C c, unsigned index, int, int set) {
  return swmmac(a, b, c, index >> set * 2 * sizeof a / value_bytes);
}
#define __builtin_amdgcn_workitem_id_x() mma_host::thread
#define __builtin_amdgcn_workgroup_id_x() mma_host::group
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_s_barrier() mma_host::wait(mma_host::BARRIER)
#define __builtin_amdgcn_wave_barrier() mma_host::wait(mma_host::WAVE_BARRIER)
#define __builtin_amdgcn_ds_bpermute(byte, bits) mma_host::shuffle(bits, (byte) / 4)
#define __builtin_amdgcn_permlane64(bits) mma_host::shuffle(bits, mma_host::thread ^ 32)
#define always_inline unused
#define __bf16 short
"""

_compiled = {}


def _as_struct(typedef):
    """Only clang has vectors with named members."""
    item, name, count = typedef.groups()
    return f"struct alignas({count} * sizeof({item})) {name} {{ {item} {', '.join('xyzw'[: int(count)])}; }}"


def _stand_in_for(builtin):
    if "smfmac" in builtin:
        return f"smfmac<{2 if builtin.endswith('f16') else 1}>"
    if "swmmac" in builtin:
        return "integer_swmmac" if "_iu" in builtin else "swmmac"
    return "integer_wmma" if "_iu" in builtin else "scaled_mfma" if "_scale_" in builtin else "instruction"


def compile_for_host(sources):
    """A launcher for each source. Giving many, of one wave size, at once saves time later."""
    if new := [source for source in dict.fromkeys(sources) if source not in _compiled]:
        text, entries = joined(new), [f"kernel_{index}" for index in range(len(new))]
        text = re.sub(r"typedef (\w+) (\w+) __attribute__\(\(ext_vector_type\((\d)\)\)\)", _as_struct, text)
        builtins = sorted(set(re.findall(r"__builtin_amdgcn_s?(?:mfma|wmma)c?_\w+", text)))
        defines = [f"-D{name}={_stand_in_for(name)}" for name in builtins]
        library = HostLibrary(BUILTINS + text, entries, ["-O0", *defines])
        _compiled.update({source: partial(library.launch, entry) for source, entry in zip(new, entries, strict=True)})
    return [_compiled[source] for source in sources]


def execute(atom, tag, inputs):
    """D's bytes (wave, lane, byte) from those of A, B and C."""
    codes, operands = {}, inputs.reshape(-1, atom.lanes, 3, OPERAND_BYTES)
    sources = {role: operands[:, :, index] for index, role in enumerate("abc")}
    if atom.scale_block:
        sources |= {f"scale_{role}": sources[role][..., 32:] for role in "ab"}
    if atom.sparse_group:
        sources["index"] = sources["a"][..., 32:]
    for role, source in sources.items():
        (lanes, bits), fmt = placements.amd(atom.with_selector(0), role), atom.operands[role].format
        words = source.view(fmt.code_dtype)
        word, shift = np.divmod(bits, 8 * words.itemsize)
        held = words[:, lanes, word]
        if fmt.bits == 6:  # it may go on in the next byte
            held = held | words[:, lanes, word + 1].astype(np.uint16) << 8
        copies = ((held >> shift.astype(held.dtype)) & (3 if role == "index" else (1 << fmt.bits) - 1)).astype(
            words.dtype
        )
        assert (copies == copies[:, :1]).all(), f"lanes that must repeat {role} disagree"
        codes[role] = copies[:, 0].reshape(-1, *lanes.shape[2:])
    assert not atom.sparse_group or (codes["index"][..., ::2] < codes["index"][..., 1::2]).all(), (
        "an index does not rise"
    )
    d = get_backend("cpu").multiply(Job(atom, **codes))
    lanes, bits = placements.amd(atom, "d")
    result = np.full((len(operands), atom.lanes, OPERAND_BYTES), 0xA5, np.uint8)  # junk in the unused halves
    result.view(d.dtype)[:, lanes, bits // (8 * d.itemsize)] = d.reshape(-1, *lanes.shape)
    return result


def launch_on_host(source, atom, groups, threads, arguments):
    (launch,) = compile_for_host([source])
    launch(atom.lanes, partial(execute, atom), groups, threads, arguments)


class HostAsCard(HostMemory):
    def __init__(self, target):
        self.target = target

    def device(self):
        return Device("CPU stand-in", arch_of_target("CPU stand-in", self.target), "no driver", "clang", stand_in=True)


class AmdStandIn(AmdBackend):
    memory = None

    def __init__(self, target="gfx942", processors=1):
        super().__init__()
        self.memory, self._processors = HostAsCard(target), processors

    def processors(self, memory):
        return self._processors

    def describe(self, array, transposed):
        return matrices_at(array.ctypes.data, array.shape, array.strides, array.itemsize, transposed)

    def build(self, memory, source, entry, atom, dynamic_bytes=0):
        return partial(launch_on_host, source.replace(f" {entry}(", f" {ENTRY}("), atom)

    def compile_for(self, jobs):
        """Build the kernels of many jobs at once, which is far sooner."""
        sources = {32: [], 64: []}

        class Listener(AmdStandIn):
            def build(self, memory, source, entry, atom, dynamic_bytes=0):
                sources[atom.lanes].append(source)
                return lambda *_: None

        listener = Listener(self.memory.target)
        for job in jobs:
            listener.launch(listener.memory, job)
            sources[job.atom.lanes].append(self.emit(job.atom, "registers"))
        for each in sources.values():
            compile_for_host(each)
