"""The AMD backend with its HIP text compiled for the CPU. The builtin is AMD's placement and the reference model."""

import ctypes
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mmaengine.backends import Job, get_backend
from mmaengine.backends.amd import AmdBackend, HipRuntime
from mmaengine.backends.cupy_runtime import Gpu

from . import placements
from .toolchains import joined, zig

OPERAND_BYTES = 128

_compiled = {}


def compile_for_host(sources):
    """The replay function of each source. Giving many at once saves time later."""
    if new := [source for source in dict.fromkeys(sources) if source not in _compiled]:
        text = joined(new) + "".join(f"EXPORT({index})\n" for index in range(len(new)))
        builtins = set(re.findall(r"__builtin_amdgcn_(?:mfma|wmma)_\w+", text))
        defines = [f"-D{name}={'integer_wmma' if '_iu' in name else 'instruction'}" for name in builtins]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.cpp").write_text(text)
            header = Path(__file__).with_name("hip_host.hpp")
            zig("clang", "-c", "-w", "-fPIC", "-fno-exceptions", "-include", header, *defines, "k.cpp", folder=folder)
            zig("ld.lld", "-shared", "k.o", "-o", "k.so", folder=folder)
            library = ctypes.CDLL(f"{folder}/k.so")
        _compiled.update({source: library[f"replay_{index}"] for index, source in enumerate(new)})
    return [_compiled[source] for source in sources]


def execute(atom, operands):
    """D's bytes (wave, lane, byte) from those of A, B and C (wave, lane, operand, byte)."""
    codes = []
    for index, role in enumerate("abc"):
        (lanes, bits), fmt = placements.amd(atom, role), atom.operands[role].format
        words = operands[:, :, index].view(fmt.code_dtype)
        word, shift = np.divmod(bits, 8 * words.itemsize)
        copies = (words[:, lanes, word] >> shift.astype(words.dtype)) & (1 << fmt.bits) - 1
        assert (copies == copies[:, :1]).all(), f"lanes that must repeat {role} disagree"
        codes.append(copies[:, 0].reshape(-1, *lanes.shape[2:]))
    d = get_backend("reference").multiply(Job(atom, *codes))
    lanes, bits = placements.amd(atom, "d")
    result = np.full((len(operands), atom.lanes, OPERAND_BYTES), 0xA5, np.uint8)  # junk in the unused halves
    result.view(d.dtype)[:, lanes, bits // (8 * d.itemsize)] = d.reshape(-1, *lanes.shape)
    return result


def launch_on_host(source, atom, groups, threads, arguments):
    (replay,) = compile_for_host([source])
    words = [value if type(value) is int else value.ctypes.data for value in arguments]
    operands = np.zeros((groups * threads // atom.lanes, atom.lanes, 3, OPERAND_BYTES), np.uint8)
    results = np.zeros((0, len(operands), atom.lanes, OPERAND_BYTES), np.uint8)
    while True:
        values = (ctypes.c_long * len(words))(*words)
        counts = map(ctypes.c_long, (len(words), len(results)))
        issued = replay(ctypes.c_long(groups), ctypes.c_long(threads), values, *counts, operands.ctypes, results.ctypes)
        assert issued > 0, "every lane must issue every instruction, and be given each parameter"
        if issued == len(results):
            return
        results = np.concatenate([results, execute(atom, operands)[None]])


class HostRuntime(HipRuntime):
    def __init__(self, target):
        self.cupy = SimpleNamespace(empty=np.empty, asarray=np.asarray, asnumpy=np.asarray)
        self.gpu, self.key = Gpu(0, "amd", "CPU stand-in", target, 1, "no driver", "clang"), target

    def device(self):
        return replace(super().device(), stand_in=True)

    def build(self, source, entry, atom):
        return lambda groups, threads, arrays, integers: launch_on_host(
            source, atom, groups, threads, [*arrays, *integers]
        )


class AmdStandIn(AmdBackend):
    memory = "numpy"

    def __init__(self, target="gfx942"):
        super().__init__()
        self.target = target

    def runtime(self, arrays=()):
        return HostRuntime(self.target)
