"""Bit-exact models of NVIDIA, AMD and Intel matrix instructions, and backends that run them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each module is imported when one of its names is first used, which keeps start-up short.
_EXPORTS = {
    "analysis.bound": ("error_bound",),
    "analysis.explain": ("explain",),
    "analysis.identify": ("identify",),
    "api": ("gemm", "mma", "plan_gemm"),
    "atom": ("Atom",),
    "backends": ("get_backend",),
    "catalog": ("architectures", "atoms", "get_arch", "get_atom", "get_format", "load_specs"),
    "conversion": ("convert", "from_bits", "to_bits"),
    "discovery": ("probe",),
    "equivalence": ("check_laws", "compare_architectures", "numerical_checks", "record", "replay", "verify"),
    "errors": ("MMAEngineError",),
    "quantization": ("dequantize", "quantize"),
    "registers": ("pack", "run_registers", "unpack"),
    "views": ("draw", "summarize", "to_cute", "to_triton"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:  # the same names, for editors and type checkers; a test keeps the two in step
    from .api import gemm as gemm
    from .api import mma as mma
    from .api import plan_gemm as plan_gemm
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
