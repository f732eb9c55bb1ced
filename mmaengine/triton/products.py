"""Which instruction Triton's compiler makes of a product, and in which order it takes k. Operands are NumPy arrays."""

from collections import Counter
from typing import Any

import numpy as np

from ..api import BackendLike, convert, format_of, gemm, get_backend, plan_gemm
from ..errors import UnsupportedError
from ..spec import catalog

_GROUP_FAMILIES = ("wgmma", "tcgen05")  # instructions of four warps
_SYNC_ATOM = "SM80_16x8x16_F{0}{1}{1}F{0}"
_WGMMA_K = 32  # for fp8
# Each lane loads 8 neighbours along k, where the instruction would give it two runs of 4.
_RDNA4_ORDER = (0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15)


def _type_of(array: np.ndarray) -> str:
    fmt = format_of(array.dtype)
    return fmt.name if fmt else str(array.dtype)


class Target:
    """One architecture, as Triton compiles for it."""

    def __init__(self, arch: str, backend: BackendLike | None) -> None:
        found = catalog.get_arch(arch)
        if found.no_model:
            raise UnsupportedError(found.no_model)
        if found.vendor not in ("nvidia", "amd", "intel") or not any(
            entry.lanes > 1 for entry in catalog.entries(found)
        ):
            raise UnsupportedError(f"Triton compiles for the GPUs of NVIDIA, AMD and Intel, and {arch} is not one.")
        self.arch, self.vendor, self.backend = found.name, found.vendor, get_backend(backend or "cpu")
        self._entries = [entry for entry in catalog.entries(found) if not entry.sparse_group]
        self.families = {entry.family for entry in self._entries}
        self._is_rdna4 = any(entry.name.startswith("RDNA4") for entry in self._entries)
        self.has_tf32 = self._has("tf32", "tf32")
        self._has_sync = self.vendor == "nvidia" and self.has_tf32  # Triton uses no tensor cores before Ampere
        self.warps = 4
        self.counts: Counter[str] = Counter()

    def _has(self, a: str, b: str, scale: str | None = None) -> bool:
        return any(entry.types[1:3] == (a, b) and entry.scale_type == scale for entry in self._entries)

    def _fills_a_group(self, a: np.ndarray, b: np.ndarray, rows: int = 64) -> bool:
        """Whether the chip has instructions of four warps, and the tile is large enough for them."""
        fits = a.ndim == 2 and a.shape[0] % rows == 0 and b.shape[1] % 8 == 0 and self.warps % 4 == 0
        return fits and not self.families.isdisjoint(_GROUP_FAMILIES)

    def _is_native(self, a: np.ndarray, b: np.ndarray, scale: str | None = None) -> bool:
        """Whether narrow operands reach an instruction as they are. Some chips take them only in large tiles."""
        in_any_tile = self.families.isdisjoint(_GROUP_FAMILIES)
        return self._has(_type_of(a), _type_of(b), scale) and (
            in_any_tile or self._fills_a_group(a, b, 128 if scale else 64)
        )

    def _gemm(self, a: np.ndarray, b: np.ndarray, c: np.ndarray, **options: Any) -> np.ndarray:
        options |= {"arch": self.arch, "backend": self.backend}
        if c.dtype == np.float16 and self.vendor == "nvidia" and "atom" not in options:
            options["accumulator"] = "f16"
        elif (
            c.dtype == np.float16 and self.vendor != "nvidia"
        ):  # the sum is in f32, and is rounded after each product of tiles
            return convert(self._gemm(a, b, c.astype(np.float32), **options), "f16")
        if self._is_rdna4 and a.itemsize == 2:
            options["k_order"] = _RDNA4_ORDER
        try:
            self.counts[plan_gemm(a, b, c, **options).name] += 1
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{self.arch} has no matrix instruction for {_type_of(a)} times {_type_of(b)} into {_type_of(c)}, and "
                "what Triton compiles in its place is not emulated."
            ) from error
        return gemm(a, b, c, **options)

    def _widened(self, a: np.ndarray, b: np.ndarray, c: np.ndarray, type_name: str, bits: int = 8) -> np.ndarray:
        """With mma.sync, each lane keeps the word of k that it loaded in `bits`, and gives each instruction a pair."""
        run = 32 // bits
        order = [run * lane + 2 * pair + k for pair in range(run // 2) for lane in range(8) for k in range(2)]
        options = {"k_order": order, "atom": _SYNC_ATOM.format(8 * c.itemsize, type_name.upper())}
        return self._gemm(convert(a, type_name), convert(b, type_name), c, **(options if self._has_sync else {}))

    def dot(self, a: np.ndarray, b: np.ndarray, c: np.ndarray, precision: str, imprecise: int) -> np.ndarray:
        """`imprecise` is max_num_imprecise_acc: how much of k may go into wgmma's own accumulator."""
        if self.vendor == "nvidia" and not self._has_sync and c.dtype.kind == "f":
            wide = np.float64 if c.dtype == np.float64 else np.float32
            return self._gemm(a.astype(wide), b.astype(wide), c.astype(wide), type=f"f{8 * wide().itemsize}").astype(
                c.dtype
            )
        if a.dtype == np.float32:
            if precision in ("tf32", "ieee"):
                return self._gemm(a, b, c, type="tf32" if precision == "tf32" and self.has_tf32 else "f32")
            return self._gemm(a, b, np.zeros_like(c), pieces=precision) + c
        if a.itemsize == 1 and c.dtype.kind == "f":
            promotes = "wgmma" in self.families and c.dtype == np.float32 and imprecise <= a.shape[-1]
            if not self._is_native(a, b) or (promotes and imprecise < _WGMMA_K):
                return self._widened(a, b, c, "f16")
            if promotes:
                return self._gemm(a, b, c, promote_every=imprecise)
        return self._gemm(a, b, c)

    def dot_scaled(self, a: np.ndarray, b: np.ndarray, c: np.ndarray, scale_a: Any, scale_b: Any) -> np.ndarray:
        """Scales are (m, blocks) and (blocks, n), or None."""
        given = [scale for scale in (scale_a, scale_b) if scale is not None]
        if len(given) == 2 and self._is_native(a, b, _type_of(given[0])):
            return self._gemm(a, b, c, scale_a=scale_a, scale_b=scale_b)
        wide = "f16" if np.dtype(np.float16) in (a.dtype, b.dtype) else "bf16"
        factors = []
        for values, scale, axis in ((a, scale_a, -1), (b, scale_b, -2)):
            factor = convert(values, wide).astype(np.float64)
            if scale is not None:
                factor *= convert(scale, wide).astype(np.float64).repeat(values.shape[axis] // scale.shape[axis], axis)
            factors.append(factor)
        bits = min(catalog.get_format(_type_of(values)).bits for values in (a, b))
        if self._fills_a_group(a, b):
            return self._gemm(convert(factors[0], wide), convert(factors[1], wide), c)
        return self._widened(factors[0], factors[1], c, wide, bits)
