"""The atoms that a piece of code may mean: PTX, SASS, builtins, LLVM's intrinsics, and CuTe's and sycl-tla's types.

Each notation is read into a pattern for the names of the shipped atoms, or for the function that their bindings call.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..isa import Layout
from .entry import Entry

_LONGEST = 2000  # characters
_ANY = r"[A-Z]+\d+(?:M\d)?"  # a type in a name
_N = r"\d+"

_CPP_TYPES = {"float": "F32", "f": "F32", "half": "F16", "hf": "F16", "bfloat16": "BF16", "bf": "BF16", "int": "S32"}
_CPP_TYPES |= {"tfloat32": "TF32", "int32": "S32", "d": "S32", "int8": "S8", "uint8": "U8", "int4": "S4", "uint4": "U4"}
_CPP_TYPES |= {"b": "S8", "ub": "U8", "signedchar": "S8", "unsignedchar": "U8"}
_AMD_FORMATS = {"0": "E4M3", "1": "E5M2", "2": "E2M3", "3": "E3M2", "4": "E2M1"}
# The K of each kind of tcgen05, its types of A and B, and its scalings.
_KINDS = {
    "f16": (16, "B?F16", ""),
    "tf32": (8, "TF32", ""),
    "f8f6f4": (32, r"E\dM\d", ""),
    "i8": (32, "[SU]8", "(_SATURATE)?"),
    "mxf8f6f4": (32, r"E\dM\d", "_MX"),
    "mxf4": (64, "E2M1", "_MX"),
    "mxf4nvf4": (64, "E2M1", "_(MX|MX16|NV)"),
}
_ENDINGS = {"and": "_ANDPOPC", "xor": "_XORPOPC", "sp": "_SPARSE"}
_SASS_KINDS = {"h": "(f16|tf32)", "q": "(mx)?f8f6f4", "i": "i8", "o": "mxf4(nvf4)?"}


class _Clue(NamedTuple):
    name: str = ".*"
    calls: str = ""  # what the binding has
    bits: tuple[int, ...] = ()  # in a lane, of each of `roles`
    roles: str = "da"


def bare_name(text: str) -> str:
    """An instruction without its operands, or a C++ type without its namespaces, wrappers and arguments."""
    text = re.sub(r"\bsm90::(gmma::)?mma_|\bmma_(?=64x)", "SM90_", text[:_LONGEST], flags=re.IGNORECASE)
    text = re.sub(r"^.*\b(?:MMA_Atom|MMA_Traits|make_tiled_mma) *[<(]", "", text, flags=re.DOTALL)
    found = re.match(r"\W*(?:\w+::)*([\w.:]+)", text)
    return found[1].removesuffix("_e64") if found else ""


def find_pasted(text: str, entries: Callable[[], list[Entry]], named: Callable[[str], list[Entry]]) -> list[Entry]:
    """What the code leaves open goes to the plainest atom, which comes first."""
    if len(text) > _LONGEST:
        return []
    code = text.lower()
    readers = (_tcgen05, _ptx, _sass, _amd, _intel, _template)
    clue = next(filter(None, (read(code) for read in readers)), None)
    if clue is None:
        return named(bare_name(text))
    name, calls = re.compile(clue.name, re.IGNORECASE).fullmatch, re.compile(clue.calls).search
    found = [
        entry
        for entry in entries()
        if entry.shipped and name(entry.name) and (not clue.calls or any(map(calls, entry.field("binding").values())))
    ]
    found = [entry for entry in found if _holds(entry, clue)] or found
    return sorted(found, key=_plainness)


def _plainness(entry: Entry) -> tuple[int, ...]:
    """Ties stay in the specs' order. Of the two scalings for each 16, NVFP4's is the usual one."""
    m, n, _ = entry.shape
    return entry.types[0].endswith("16"), entry.lanes > 32, -m * n, entry.name.endswith("_MX16")


def _holds(entry: Entry, clue: _Clue) -> bool:
    layouts = (entry.operands[role].layout for role in clue.roles)
    return all(
        isinstance(x, Layout) and x.slots * x.slot_bits == size for x, size in zip(layouts, clue.bits, strict=False)
    )


def _nvidia(prefix: str, shape: Sequence[str], types: Sequence[str], suffix: str = "") -> _Clue:
    """`types` are those of D, A, B and C, or as many of them as tell them apart."""
    match ["u1" if name == "b1" else name for name in types]:
        case [("f16" | "f32") as d, ("f16" | "f32") as c]:
            types = [d, "f16", "f16", c]
        case [("f16" | "f32") as d]:
            types = [d, "f16", "f16", d]
        case [("bf16" | "tf32") as a] | ["f32", ("bf16" | "tf32") as a]:
            types = ["f32", a, a, "f32"]
        case [] | ["f64"]:
            types = ["f64"] * 4
        case [a]:
            types = ["s32", a, a, "s32"]
        case [a, b]:
            types = ["s32", a, b, "s32"]
        case [d, a, b]:
            types = [d, a, b, d]
        case named:
            types = named
    return _Clue(f"{prefix}_{'x'.join(shape)}_{''.join(types)}{suffix}")


def _types_among(words: Sequence[str]) -> list[str]:
    return [word for word in words if re.fullmatch(r"[bt]?f(16|32|64)|[sub](1|4|8|32)|e\dm\d", word)]


def _endings(words: Sequence[str]) -> str:
    return "".join(ending for word, ending in _ENDINGS.items() if word in words)


def _scaling(words: Sequence[str], small_blocks: bool) -> str:
    if "ue4m3" in words:
        return "_NV"
    if "ue8m0" in words or "e8" in words:
        return "_MX16" if small_blocks else "_MX"
    return ""


def _ptx(code: str) -> _Clue | None:
    """Also LLVM's intrinsics and clang's builtins, whose words are the same."""
    if builtin := re.search(r"__[hid]?mma_(?:(bf16|tf32)_)?(m\d+n\d+k\d+)_mma_([a-z]\d+)([a-z]\d+)?", code):
        code = ".".join(filter(None, ["wmma", builtin[2], *([builtin[1]] if builtin[1] else builtin.group(3, 4))]))
    elif builtin := re.search(r"__bmma_(m8n8k128)_mma_(and|xor)_popc", code):
        code = f"wmma.{builtin[1]}.b1.{builtin[2]}"
    found = re.search(r"\b(wgmma|wmma|mma)\.[\w.:]+", code)
    if not found or not (shape := re.search(r"\bm(\d+)n(\d+)k(\d+)\b", found[0])):
        return None
    family, words = found[1], re.split(r"\.|::", found[0])
    if {"rz", "rm", "rp", "load", "store"} & set(words) or not (types := _types_among(words)):
        return None
    suffix = "_SATURATE" if "satfinite" in words else _scaling(words, bool({"4x", "block16"} & set(words)))
    prefix = {"wmma": r"SM\d+_WMMA", "wgmma": "SM90", "mma": r"(SM[789]\d)(?!_64)"}[family]
    if any(re.fullmatch(r"(mx)?f8f6f4|mxf4(nvf4)?", word) for word in words):
        prefix = "SM120"
    if family == "mma":
        order = ".".join(word for word in words if word in ("row", "col"))
        suffix += {"row.row": "_TT", "col.col": "_NN", "col.row": "_NT"}.get(order, "")
    return _nvidia(prefix, shape.groups(), types, suffix + _endings(words))


def _sass(code: str) -> _Clue | None:
    found = re.search(r"\b[hiqodb](g?)mma\.(?:s[fp]\.)*(16|8|64)x?(8|(?<=x)\d+)x?(\d+)([\w.]*)", code)
    if not found:
        return None
    words = [*found[0].split("."), *(["b1"] if found[0].startswith("b") else [])]
    suffix = "_SATURATE" if "sat" in words else _scaling(words, "4x" in words)
    return _nvidia(
        "SM90" if found[1] else r"SM(?!100)\d+", found.group(2, 3, 4), _types_among(words), suffix + _endings(words)
    )


def _tcgen05(code: str) -> _Clue | None:
    """Its shape and types are in a descriptor, so the code gives only their kind."""
    found = re.search(r"(?:tcgen05\.mma|\butc([hqio])mma)[\w.:]*", code)
    if not found or {"sp", "ws", "2", "cg2", "2cta"} & set(words := re.split(r"\.|::", found[0])):
        return None
    wanted = _SASS_KINDS[found[1]] if found[1] else next((word for word in words if word in _KINDS), None)
    if wanted is None:
        wanted = "(?!mx).*" if "nvvm" in code else "(?!)" if "kind" in words else ".*"
    names = []
    for kind, (k, factor, suffix) in _KINDS.items():
        if re.fullmatch(wanted, kind):
            if kind.startswith("mxf4") and {"4x", "block16"} & set(words):
                suffix = "_(MX16|NV)"
            elif kind == "mxf4nvf4" and {"2x", "block32"} & set(words):
                suffix = "_MX"
            names.append(f"SM100_{_N}x{_N}x{k}_{_ANY}({factor}){{2}}{_ANY}{suffix}")
    return _Clue("|".join(names))


def _arguments(code: str) -> list[str]:
    """Those of the call or template that `code` starts with."""
    arguments, depth = [""], 0
    for character in code.replace(" >> ", "").replace(" ", ""):
        depth += (character in "(<[{") - (character in ")>]}")
        if depth <= 0:
            break
        if character == "," and depth == 1:
            arguments.append("")
        else:
            arguments[-1] += character
    return [arguments[0][1:], *arguments[1:]]


def _amd(code: str) -> _Clue | None:
    found = re.search(r"(amdgcn[._]|rocdl\.|\bv_(?=s?wmma|\w+f8f6f4))(s?(?:mfma|wmma)c?[._][\w.]+)", code)
    if not found:
        return None
    stem, *overloads = re.split(r"\.(?=v\d+[a-z]|i32\.|i32$)(?<!mma\.)(?<!mfma\.)(?<!mac\.)", found[2])
    stem, rest = stem.replace(".", "_").removesuffix("_e64"), code[found.end() :]
    vectors = (re.fullmatch(r"(?:v(\d+))?[a-z]+(\d+)", overload) for overload in overloads)
    bits = tuple(int(vector[1] or 1) * int(vector[2]) for vector in vectors if vector)[:2]
    arguments = [re.sub(r"^i(1|32)(?=true|false|\d)", "", argument) for argument in _arguments(rest)]
    is_assembly, name = found[1] == "v_", ".*"
    if "f8f6f4" in stem:
        formats = arguments[3:5] if len(arguments) == 9 else [*"??"]
        if is_assembly and rest.strip():
            formats = [(re.findall(rf"{key}:(\d)", rest) or ["0"])[0] for key in ("cbsz", "blgp")]
        is_scaled = "scale" in stem and arguments[6::2] != ["0", "0"]
        name = "CDNA4_[^_]+_F32{}{}F32".format(*(_AMD_FORMATS.get(code, _ANY) for code in formats))
        name, stem = name + ("_MX" if is_scaled else ""), stem.replace("mfma_f32", "mfma_scale_f32")
    elif "wmma" in stem and "_iu" in stem:
        flags = [arguments[0], arguments[2], arguments[-1]] if len(arguments) in (6, 7) else [*"???"]
        if is_assembly and rest.strip():
            flags = [*(re.findall(r"neg_lo:\[(\d), ?(\d)", rest) or ["00"])[0], str(int("clamp" in rest))]
        a, b, clamp = ({"true": 1, "1": 1, "false": 0, "0": 0}.get(flag, 2) for flag in flags)
        signs, clamps = ("U", "S", "[SU]"), ("", "_SATURATE", "(_SATURATE)?")
        name = rf".*_S32{signs[a]}\d{signs[b]}\dS32{clamps[clamp]}(_SPARSE)?(_W64)?"
    wave = "" if re.search("_w(32|64)", stem) else "(_w(32|64)(_gfx12)?)?"
    return _Clue(name, rf"amdgcn_{stem}{wave}\(", bits, "ab" if "f8f6f4" in stem else "da")


def _intel(code: str) -> _Clue | None:
    """Khronos's functions are overloaded, so a result's type and A's, where they are pasted too, tell M and N."""
    if found := re.search(r"\bdpas\.8x(\d) +\((\d+)\|m0\)" + r" +[^\s:]+:(\w+)" * 4, code):
        d, c, b, a = map(_cpp_type, found.groups()[2:])
        return _Clue(f"XE_{found[1]}x{found[2]}x{_N}_{d}{a}{b}{c}")
    result, a = r"(?:\b(float|half|short|int)(\d?) +(?:\w+ *= *)?)?", r"(?: *\( *u?(short|int)\d?\b)?"
    if not (found := re.search(rf"{result}(intel_sub_group_\w+_matrix_mad_k\d+){a}", code)):
        return None
    m = (found[2] or "1") if found[1] else _N
    n = {"short": "16", "int": "8"}.get(found[4], _N)
    d = {"float": "F32", "half": "F16", "short": "BF16", "int": "S32"}.get(found[1], "")
    return _Clue(f"XE_{m}x{n}x{_N}_{d}.*", rf"{found[3]}\(")


def _cpp_type(argument: str) -> str:
    word = re.sub(r"^.*::|^_*(nv_)?(float_)?|(_unpacksmem)?_t$", "", argument).removesuffix("_t")
    return _CPP_TYPES.get(word, re.escape(word.upper()))


def _template(code: str) -> _Clue | None:
    """CuTe's and sycl-tla's types whose arguments say which atom they are."""
    if found := re.search(r"\bgmma_(64x\d+x\d+)_([a-z]\d\d)(\w+?)_[sr]s(?:_tn)?(_saturate)?\b", code):
        return _Clue(f"SM90_{found[1]}_{found[2]}{found[3]}{found[2]}{found[4] or ''}_SPARSE")
    sparse = "_SPARSE" if "sm120_sparse_" in code else ""
    code = code.replace("sm120_sparse_", "sm120_")
    pattern = r"xe_dpas_tt|sm120_16x8x(32|64|128)_tn(_vs)?|sm100_mma_(tf32|f16bf16|s8|f8f6f4|mxf8f6f4|mxf4)_[st]s"
    if not (found := re.search(rf"(?:{pattern})\b", code)) or ("sparse" in code and not sparse):
        return None
    arguments = _arguments(re.sub("^ *,", "<", code[found.end() :]))  # MMA_Traits takes them after the type
    if len(arguments) < 3 and found[3]:
        kind = {"f16bf16": "f16", "s8": "i8", "mxf4": "mxf4nvf4"}.get(found[3], found[3])
        return _tcgen05(f"tcgen05.mma.kind::{kind}")
    if len(arguments) < 3:
        unscaled = f"SM120_16x8x{found[1]}_[^_]+" if found[1] else f"XE_{_N}x16x.*"
        return _Clue(unscaled + ("_(MX|MX16|NV)" if found[2] else "") + sparse)
    numbers = [match[1] for each in arguments if (match := re.fullmatch(r"(?:\S*[_<,])?(\d+)>?", each))]
    types = [_cpp_type(each) for each in arguments]
    if found[0] == "xe_dpas_tt":
        _, d, a, b, c = (*types, *(types[2], types[1])[len(types) - 3 :])[:5]
        return _Clue(f"XE_{numbers[0] if numbers else _N}x16x{_N}_{d}{a}{b}{c}")
    a, b, c = types[:3]
    scales = [each.lower() for each in types[3:4]]
    suffix = _scaling(scales, ("32" if sparse else "16") in (numbers if found[1] else numbers[2:3]))
    if found[1]:
        return _Clue(f"SM120_16x8x{found[1]}_{c}{a}{b}{c}{suffix}{sparse}")
    m, n = (*numbers, _N, _N)[:2]
    suffix += "_SATURATE" if "saturate::true" in code else ""
    return _Clue(f"SM100_{m}x{n}x{64 if found[3] == 'mxf4' else _N}_{c}{a}{b}{c}{suffix}")
