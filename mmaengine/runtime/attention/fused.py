"""Attention in one kernel, on backends cpu and gpu."""

from functools import lru_cache

from ...codegen.teams import WIDEST_VECTOR
from ...numerics import F32
from ...support import round_up
from ..models.cpu import CpuBackend
from ..models.gpu import GpuBackend
from .call import Call
from .job import AttentionJob
from .launch import Launch
from .on_cpu import run_on_cpu
from .on_gpu import run_on_gpu
from .products import Products
from .stages import Form

_LONGEST_LINE = 512  # of the widths, and of a block of keys


def attend_fused(job: AttentionJob, launch: Launch, products: Products) -> bool:
    """It does nothing, and says so, unless the job is a model's on float32 sums, with no schedule but promotion."""
    extents = job.extents
    if not _takes(products) or max(extents.width, extents.value_width, launch.tile.keys) > _LONGEST_LINE:
        return False
    if products.thrice:
        q, k, v = products.in_pieces(job.q, job.k, job.v)
        job = job._replace(q=q, k=k, v=v, extents=extents._replace(width=q.shape[-1]))
    call = Call(job, launch, _form(job, launch, products))
    if type(products.backend) is GpuBackend:
        return run_on_gpu(call, products.atom, products.backend.memory)
    run_on_cpu(call, products.atom.arithmetic)
    return True


def _form(job: AttentionJob, launch: Launch, products: Products) -> Form:
    arithmetic = products.atom.arithmetic
    skips = launch.tile.outputs != "by_warp" and arithmetic.model.ignores_zeros(arithmetic)
    return Form(
        softmax=launch.kernel.softmax,
        tile=launch.tile,
        blocks=launch.kernel.blocks,
        merge=launch.merge,
        query_line=round_up(job.extents.width, WIDEST_VECTOR),
        line=round_up(job.extents.value_width, WIDEST_VECTOR),
        promotion=products.promotion,
        piece=arithmetic.k if products.thrice else None,
        skips_by=arithmetic.k if skips else None,
        inputs=products.input_format,
        result=job.result_format,
        mask=job.mask_format,
        hidden_score=job.hidden_score,
    )


@lru_cache(256)
def _takes(products: Products) -> bool:
    arithmetic, options = products.atom.arithmetic, products.schedule.options.keys() - {"accumulator"}
    is_promoted = options == {"promote_every"} and not products.thrice
    if is_promoted:
        products.schedule.parts(products.atom, 1)  # which refuses a part that ends within an instruction
    is_model = type(products.backend) in (CpuBackend, GpuBackend)
    return is_model and arithmetic.c == arithmetic.d == F32 and (is_promoted or not options)
