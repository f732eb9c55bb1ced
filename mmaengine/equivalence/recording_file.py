"""The file of a recording: a compressed .npz of a JSON header and, for each case, its operands' and results' codes."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
import numpy as np

from ..errors import FileError
from ..isa import INSTRUCTION_ROLES
from ..runtime import Array
from ..spec.records import MAX_EXTENT
from ..support import npy
from ..support.files import PathLike, reading, size_of, write_atomically

VERSION = 1
MAX_BYTES = 1 << 29  # of the file, and of its arrays once unpacked
MAX_CASES = 10_000
_MAX_HEADER_BYTES = 1 << 22
_FORMAT = "mmaengine recording"
_ADVICE = "Make one with `mmaengine record`."

Text = Annotated[str, msgspec.Meta(max_length=200, pattern=r"\A[ -~]*\Z")]  # safe to print


class Case(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    atom: Text
    types: dict[Text, Text]


class Header(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: str = _FORMAT
    version: int = VERSION
    backend: Text
    device: Text
    arch: Text
    driver: Text
    toolkit: Text
    mmaengine: Text
    date: Text
    seed: int
    cases: Annotated[list[Case], msgspec.Meta(max_length=MAX_CASES)]


class _Stamp(msgspec.Struct):
    """What every version's header has."""

    format: str = ""
    version: int = 0


class Recording(NamedTuple):
    header: Header
    codes: Sequence[dict[str, Array]]  # for each case, a (batch, rows, columns) array for each role


def write_recording(path: PathLike, recording: Recording) -> None:
    arrays = {f"{at}.{role}": codes for at, case in enumerate(recording.codes) for role, codes in case.items()}
    with write_atomically(path) as file:
        np.savez_compressed(file, header=np.frombuffer(msgspec.json.encode(recording.header), np.uint8), **arrays)


def other_than_a_recording(file: BinaryIO) -> str | None:
    """What a new recording would destroy by replacing this file."""
    with suppress(zipfile.BadZipFile):
        if {"header.npy", "0.a.npy"} <= set(zipfile.ZipFile(file).namelist()):
            return None
    return "something other than a recording"


def read_recording(path: PathLike) -> Recording:
    """A FileError says why a file is missing, foreign, damaged, too large or too new."""
    with reading(path) as file:
        if file.read(4) != b"PK\3\4":
            raise FileError(f"{path} is not an mmaengine recording. {_ADVICE}")
        _check_size(path, size_of(file) or 0, MAX_BYTES)
        try:
            return _unpack(path, zipfile.ZipFile(file))
        except (FileError, MemoryError):
            raise
        except Exception as error:  # zipfile and zlib fail in many ways
            cause = str(error)[:200]
            raise FileError(f"{path} is damaged or cut short ({cause!a}). Copy or record it again.") from None


def _check_size(path: PathLike, size: int, limit: int) -> None:
    if size > limit:
        raise FileError(
            f"{path} is too large: it holds over {limit >> 20} MiB where a recording may not. Record fewer outputs."
        )


def _unpack(path: PathLike, archive: zipfile.ZipFile) -> Recording:
    members = {info.filename: info for info in archive.infolist()}
    if "header.npy" not in members:
        raise FileError(f"{path} is an archive, but not an mmaengine recording. {_ADVICE}")
    _check_size(path, sum(info.file_size for info in members.values()), MAX_BYTES)
    _check_size(path, members["header.npy"].file_size, _MAX_HEADER_BYTES)

    def load(name: str) -> Array:
        info = members.pop(f"{name}.npy", None)
        if info is None or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"array {name} is missing or oddly packed")
        with archive.open(info) as member:
            header = npy.read_header(member)
            if header.dtype.hasobject:
                raise ValueError(f"array {name} is pickled")
            if max(header.shape[1:], default=0) > MAX_EXTENT:
                raise FileError(
                    f"{path} is too large: array {name!a} has the shape {header.shape}, "
                    f"but an instruction's tile has at most {MAX_EXTENT:,} rows and columns."
                )
            array = npy.read_data(member, header, info.file_size)
            if member.read(1):  # reaching the end also tests the checksum
                raise ValueError(f"array {name} is longer than its shape")
            return array

    text = load("header").tobytes()
    stamp = msgspec.json.decode(text, type=_Stamp) if text.startswith(b"{") else _Stamp()
    if stamp.format != _FORMAT:
        raise FileError(f"{path} is an archive, but not an mmaengine recording. {_ADVICE}")
    if stamp.version != VERSION:
        advice = "Upgrade mmaengine." if stamp.version > VERSION else _ADVICE
        raise FileError(
            f"{path} is a recording of version {stamp.version}; this mmaengine reads version {VERSION}. {advice}"
        )
    header = msgspec.json.decode(text, type=Header)
    codes: list[dict[str, Array]] = [
        {role: load(f"{at}.{role}") for role in case.types} for at, case in enumerate(header.cases)
    ]
    if members:
        raise ValueError(f"its header does not list {next(iter(members))}")
    for at, case in enumerate(codes):
        if not _is_a_product(case):
            raise ValueError(f"the arrays of case {at} do not make a product")
    return Recording(header, codes)


def _is_a_product(case: dict[str, Array]) -> bool:
    if not set("abcd") <= case.keys() <= set(INSTRUCTION_ROLES) or any(
        x.ndim != 3 or x.dtype.kind != "u" or not x.size for x in case.values()
    ):
        return False
    (batch, m, k), n = case["a"].shape, case["b"].shape[2]
    k *= 2 if "index" in case else 1
    return case["b"].shape == (batch, k, n) and case["c"].shape == case["d"].shape == (batch, m, n)
