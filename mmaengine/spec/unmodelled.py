"""Real instructions that have no atom. A name comes here only once no atom has been found for it."""

import re

from ..errors import UnsupportedError
from .faults import quote

_LONGEST = 2000  # characters

# Patterns for lower-case code in which . has become _. The first that fits says what it is.
_UNMODELLED = {
    "an instruction of AMD's gfx1250": (
        r"(?<!s)wmma_(scale(16)?_)?(b?f16|f32|bf16f32|i32)_"
        r"(16x16x(4_f32|32_b?f16|64_iu8|(64|128)_(fp|bf)8_(fp|bf)8|128_f8f6f4)|32x16x128_f4)",
        r"swmmac_(b?f16|f32|bf16f32|i32)_16x16x(64_b?f16|128_(iu|fp|bf)8)",
    ),
    "tcgen05's sparse form": (r"tcgen05_mma(_ws)?_sp", r"sm10\d\S*_sparse", r"utc\wmma\S*_sp\b"),
    "one of Intel's block-scaled instructions": (r"_scaled_matrix_mad_k\d", r"\bbdpas", r"xe_bdpas"),
    "an Intel instruction that spans two sub-groups": (r"_split_matrix_mad_k\d", r"\bdpasw"),
    "an Intel instruction outside Khronos's extension": (
        r"sub_group_([iu][248]_[iu][248]|([bh]f8|e\dm\d)_([bh]f8|e\dm\d))_matrix_mad_k(32|64)",
        r"xe_dpas_nn",
        r"xe_dpas_tt<[1-8](,[^,]+){2,4}>",
    ),
    "tcgen05 on two multiprocessors": (r"tcgen05_mma\S*(cta_group::2|_cg2)", r"sm10\d_mma_\w+_2x1sm", r"utc\wmma_2cta"),
    "tcgen05's weight-stationary form": (r"(tcgen05_|utc\w)mma_ws",),
    "sm103's fp4 instruction with K = 96": (r"sm103\w*_ultra",),
    "RDNA3's WMMA in the form that keeps half of each register": (r"wmma_b?f16_16x16x16_b?f16_tied",),
    "an f64 instruction with directed rounding": (r"mma\S*_(r[zmp]_f64|f64_r[zmp])",),
    "a saturating form of WMMA that PTX has since dropped": (r"wmma\S*_f(16|32)_satfinite",),
}


def refuse_unmodelled(text: str) -> None:
    code = re.sub(r", +", ",", text[:_LONGEST].lower().replace(".", "_"))
    for what, patterns in _UNMODELLED.items():
        if re.search("|".join(patterns), code):
            raise UnsupportedError(
                f"{quote(text.strip())} is {what}. It is a real instruction, but mmaengine does not model it. "
                "`mmaengine list` shows those that it does."
            )
