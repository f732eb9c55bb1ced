"""Inputs and checks that the tests of both stand-ins use."""

import os
from dataclasses import replace

import numpy as np

from mmaengine.api.backends import get_backend, run
from mmaengine.api.registers import pack


def multiply(backend, job):
    return run(job, backend)


def assert_like_reference(backend, job):
    found, expected = multiply(backend, job), get_backend("reference").multiply(job)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert (found == expected).all(), f"{(found != expected).sum()} outputs of {job.atom} differ from the reference"
    return expected


def ragged_shape(atom):
    """More than one wave's tile each way, and more than one instruction's K, none of them whole."""
    return atom.shape.m + 1, atom.shape.n + 3, atom.shape.k + (atom.sparse_group or 1)


def large_shape(atom):
    """For the large tiling on a device of one processor: whole vectors, in several stages and a part of one."""
    return 72, 80, 320 // atom.operands["a"].format.code_dtype.itemsize + 16


def some(items, step):
    """All of them in CI."""
    return items if os.environ.get("CI") == "true" else items[::step]


def awkward_views(job):
    """The job without C, and with operands that are broadcast, reversed, transposed or offset."""
    yield job.replace(c=None)
    yield job.replace(b=np.broadcast_to(job.b[:1], job.b.shape), c=np.broadcast_to(job.c[:1, :1], job.c.shape))
    yield job.replace(a=job.a[::-1, :, ::-1], b=job.b.mT.copy().mT, c=job.c.repeat(2, axis=2)[..., 1::2])


def packed(job):
    """The registers of a job of whole tiles."""
    atom, registers = job.atom, {}
    for role in job.operands.keys() & {*"abc", "index"}:
        codes = getattr(job, role).view(atom.operands[role].format.dtype)
        registers[role] = pack(
            codes.reshape(-1, atom.blocks, *codes.shape[1:]) if atom.blocks > 1 else codes, atom, role
        )
    return registers


def with_digits(atom, role, **digits):
    """The atom with another layout for one operand."""
    operand = replace(atom.operands[role], layout=replace(atom.layout(role), **digits))
    return replace(atom, operands={**atom.operands, role: operand})
