"""Which atom multiplies two tensors, and the record of it."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch

from ..api import BackendLike, gemm, get_backend, plan_gemm, scalar_atom
from ..errors import ArgumentError, UnsupportedError
from ..isa import SCALE_OF, Atom
from ..runtime import PLAIN, Schedule
from ..spec import catalog
from .boxes import Box
from .product import Product, reduces_widely
from .profile import Kernel, Profile, schedule_of
from .report import Origin, Report, Tensor

Result = TypeVar("Result")

_TYPES = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz),
)
_MOST_PLANS = 4096
_TF32X3 = Schedule(pieces="tf32x3")


class NotCoveredError(UnsupportedError):
    """Its message is the reason."""


def require(condition: bool) -> None:
    """What is not covered is handed to PyTorch, which then raises its own error."""
    if not condition:
        raise NotCoveredError("this mixture of shapes, types and devices is not emulated")


def _allows_f16_accumulation() -> bool:
    return getattr(torch.backends.cuda.matmul, "allow_fp16_accumulation", False)  # from torch 2.7


def _is_set(variable: str) -> bool | None:
    """A switch of rocBLAS, which reads it with atoi. None if it is not in the environment."""
    text = os.environ.get(variable)
    return None if text is None else bool(re.match(r"\s*[+-]?0*[1-9]", text))


def _rocblas_uses_bf16() -> bool:
    """An MI200 flushes subnormal f16, so in a backward pass PyTorch has rocBLAS cut the factors to bf16."""
    forced = _is_set("ROCBLAS_INTERNAL_FP16_ALT_IMPL")
    uses_bf16 = torch._C._current_graph_task_id() != -1 if forced is None else forced
    if uses_bf16 and _is_set("ROCBLAS_INTERNAL_FP16_ALT_IMPL_RNZ"):
        raise NotCoveredError("the rounding of ROCBLAS_INTERNAL_FP16_ALT_IMPL_RNZ is not emulated")
    return uses_bf16


class Choice(NamedTuple):
    """The kernel for a product."""

    atom: Atom
    schedule: Schedule
    origin: Origin
    key: str  # in the profile, if there is one


class Engine:
    changes_results = True

    def __init__(
        self,
        arch: str,
        tf32: bool | None = None,
        strict: bool = False,
        backend: BackendLike | None = None,
        schedule: Schedule = PLAIN,
        profile: Profile | None = None,
    ) -> None:
        for name in schedule.options.keys() & {"alpha", "beta", "out_type"}:
            raise ArgumentError(f"Each operator has its own {name}, so an emulation's schedule cannot set it.")
        self.schedule, self.profile = schedule, profile
        self.arch, self.tf32, self.strict = catalog.get_arch(arch), tf32, strict
        self.backend = None if backend is None else get_backend(backend)
        self.report = Report(self.arch.name if arch in (self.arch, self.arch.name) else f"{arch} ({self.arch.name})")
        self.other_operators = True  # whether those besides products give the GPU's bits on CPU tensors
        self.attention_kernel: str | None = None  # in place of the one that PyTorch would pick
        self._atoms: dict[tuple[Any, ...], Atom] = {}
        self._plans: dict[tuple[Any, ...], Any] = {}
        self._lock, self._thread = threading.Lock(), threading.get_ident()

    def allows_tf32(self) -> bool:
        if self.tf32 is not None:
            return self.tf32
        matmul = torch.backends.cuda.matmul
        return matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32

    def atom_for(self, a: Tensor, b: Tensor, allows_tf32: bool) -> Atom:
        for tensor in (a, b):
            if tensor.layout != torch.strided or tensor.is_nested:
                raise NotCoveredError("only dense tensors are emulated")
            if tensor.dtype not in _TYPES or tensor.device.type not in ("cpu", "cuda", "xpu"):
                raise NotCoveredError(f"no atom takes {tensor.dtype} on {tensor.device.type}")
        key = a.dtype, b.dtype, a.device, allows_tf32, catalog.generation()
        if key not in self._atoms:
            self._atoms[key] = self._choose(a, b, allows_tf32)
        return self._atoms[key]

    def _choose(self, a: Tensor, b: Tensor, allows_tf32: bool) -> Atom:
        a, b = a.new_empty(1, 1), b.new_empty(1, 1)
        float32 = ("tf32", "f32") if allows_tf32 else ("f32",)
        for type in float32 if a.dtype == torch.float32 else (None,):
            with suppress(UnsupportedError):
                return plan_gemm(a, b, arch=self.arch.name, type=type, backend=self.backend)
        raise NotCoveredError(f"{self.arch.name} has no matrix instruction for {a.dtype} times {b.dtype}")

    def run(self, operator: str, compute: Callable[["Engine"], Result], real: Callable[[], Result]) -> Result:
        """One call of an operator that multiplies. `compute` emulates it on an engine, and `real` runs it as usual."""
        return compute(self)

    def watch(
        self, operator: Any, args: Any, kwargs: Any, real: Callable[[], Result], way: Callable[[], Result]
    ) -> Result:
        """A call as it reaches the dispatcher. `way` leads to `run`, and an audit may know a shorter one."""
        return way()

    def kernel_for(self, key: str, find: Callable[[], Kernel | None]) -> Kernel | None:
        """The profile's. In a capture, `find` asks the real GPU for it."""
        if self.profile is None:
            return None
        if (kernel := self.profile.kernels.get(key)) is None:
            captured = key in self.profile.kernels
            self.report.not_in_profile[key] = (
                "no known order gave the GPU's bits" if captured else "it was not captured"
            )
        return kernel

    def compute(
        self, key: str, multiply_adds: int, grains: Sequence[int], part: Callable[[Box | None], Result]
    ) -> Result:
        """The whole result of an operator other than a plain product. `key` is its entry in the profile, if it has one.

        An audit asks `part` for only a box of the result, whose edges lie at multiples of `grains`.
        """
        return part(None)

    def default_origin(self, is_measured: bool) -> Origin:
        return "given" if self.schedule.options else "measured default" if is_measured else "assumed"

    def multiply(self, operator: str, product: Product) -> Tensor:
        """As the vendor's BLAS computes it under PyTorch's switches."""
        return self.apply_kernel(operator, product, self.kernel_of(operator, product))

    def kernel_of(self, operator: str, product: Product) -> Choice:
        call = operator, product.signature, self.switches(product.operands["a"].dtype)
        return self.planned(call, partial(self._plan, operator, product))

    def planned(self, call: tuple[Any, ...], plan: Callable[[], Result]) -> Result:
        """A call like an earlier one is not planned again. `call` is all that the plan depends on."""
        if (found := self._plans.get(key := (call, catalog.generation()))) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            found = self._plans[key] = plan()
        return found

    def switches(self, dtype: Any) -> Any:
        """All of the process's settings that the kernel for such factors depends on."""
        if dtype is torch.float16:
            return (
                reduces_widely(dtype),
                _allows_f16_accumulation(),
                self.arch.name == "gfx90a" and _rocblas_uses_bf16(),
            )
        return self.allows_tf32() if dtype is torch.float32 else reduces_widely(dtype)

    def _plan(self, operator: str, product: Product) -> Choice:
        atom, schedule, is_measured = self.usual_kernel(operator, product)
        origin = self.default_origin(is_measured)
        key = product.key(operator, f"{atom.types[1]}*{atom.types[2]}+{atom.types[0]}").lower() if self.profile else ""
        if key and (kernel := self.kernel_for(key, partial(self.find_kernel, product, atom, schedule))) is not None:
            atom = catalog.get_atom(kernel["atom"], self.arch) if "atom" in kernel else scalar_atom(self.arch.name)
            schedule, origin = schedule_of(kernel), "given" if self.schedule.options else "captured"
        return Choice(atom, self.for_result(schedule, product.out_type), origin, key)

    def for_result(self, schedule: Schedule, out_type: str | None) -> Schedule:
        """A kernel's schedule, under the user's."""
        return Schedule.of(schedule.under(self.order), {"out_type": out_type})

    def find_kernel(self, product: Product, atom: Atom, schedule: Schedule) -> Kernel | None:
        """Only a capture has a real GPU to ask."""
        return None

    def usual_kernel(self, operator: str, product: Product) -> tuple[Atom, Schedule, bool]:
        """The commonest, and whether it was measured on this chip."""
        a, b = product.operands["a"], product.operands["b"]
        plan = partial(plan_gemm, a, b, arch=self.arch.name, backend=self.backend)
        if (scale := product.operands.get("scale_a")) is not None and scale.itemsize == 1:
            scales = {role: product.operands[role] for role in SCALE_OF.values()}
            try:
                return plan(type=product.options.get("type"), **scales), PLAIN, False
            except UnsupportedError:
                raise NotCoveredError(f"{self.arch.name} has no instruction with such scales") from None
        atom, name = self.atom_for(a, b, a.dtype == torch.float32 and self.allows_tf32()), "cublas"
        is_nvidia, is_f16 = self.arch.vendor == "nvidia", a.dtype == torch.float16
        wants_f16 = is_nvidia and operator not in ("dot", "vdot") and _allows_f16_accumulation()
        if self.schedule.pieces and a.dtype == torch.float32:
            return plan(type=self.schedule.pieces), Schedule(pieces=self.schedule.pieces), False
        if is_f16 and self.arch.name == "gfx90a" and _rocblas_uses_bf16():
            return plan(type="bf16"), Schedule(rounding="toward_zero"), False
        if is_f16 and (wants_f16 or self.schedule.accumulator == "f16"):
            with suppress(UnsupportedError):
                atom = plan(accumulator="f16")
        if is_nvidia and atom.types[1] == "tf32":
            name = "cublas_tf32"
        elif atom.arithmetic.traits.short_sum and not product.fast_accumulation:
            name = "cublas_fp8"
        return (
            atom,
            Schedule.named(name),
            catalog.get_graded("schedules", name).evidence.get(self.arch.name) == "measured",
        )

    def apply_kernel(self, operator: str, product: Product, choice: Choice) -> Tensor:
        atom, schedule, origin, _ = choice
        options = {name: x for name, x in product.options.items() if name != "type"}
        d = gemm(**product.operands, atom=atom, backend=self.backend, schedule=schedule, **options)
        self.note(operator, atom, product.multiply_adds, origin)
        return d if d.dtype is product.out_dtype else d.to(product.out_dtype)

    def fused_multiply(self, a: Tensor, b: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """How a fused attention kernel multiplies such factors. It is compiled ahead, so no switch reaches it."""
        atom = self.atom_for(a, b, allows_tf32=self.arch.vendor == "nvidia")
        if atom.types[1] == "tf32":
            return partial(self.apply, "attention as tf32x3", atom, schedule=_TF32X3)
        return partial(self.apply, "attention", atom)

    def apply(self, operator: str, atom: Atom, a: Tensor, b: Tensor, schedule: Schedule = PLAIN) -> Tensor:
        """`gemm`, under the user's schedule too."""
        product = gemm(a, b, atom=atom, backend=self.backend, schedule=schedule.under(self.order))
        self.note(operator, atom, product.numel() * a.shape[-1], self.default_origin(False))
        return product

    @cached_property
    def order(self) -> Schedule:
        """The user's schedule, but for what chooses an atom."""
        return replace(self.schedule, pieces=None, accumulator=None)

    def note(self, operator: str, atom: Atom, multiply_adds: int, origin: Origin, products: int = 1) -> None:
        with self._lock:
            self.report.emulated[operator, atom] += products
            self.report.kernels[operator, atom, origin] += products
            self.report.multiply_adds += multiply_adds

    def pass_over(self, operator: str, reason: str, multiply_adds: int | None = None) -> None:
        if not self.strict or threading.get_ident() != self._thread:
            self.note_gap(operator, reason, multiply_adds)
        if self.strict:
            self.refuse(operator, reason)

    def note_gap(self, operator: str, reason: str, multiply_adds: int | None = None) -> None:
        with self._lock:
            self.report.not_covered[operator, reason] += 1
            self.report.multiply_adds_missed += multiply_adds or 0
            self.report.uncounted_calls += multiply_adds is None

    def note_other(self, operator: str, reason: str | None) -> None:
        """An operator besides products gave the GPU's bits or, for a reason, the CPU's."""
        with self._lock:
            self.report.other_operators[operator, reason] += 1

    def refuse(self, operator: str, reason: str) -> NoReturn:
        raise UnsupportedError(f"{operator} cannot be emulated: {reason}. Without strict=True it runs as usual.")
