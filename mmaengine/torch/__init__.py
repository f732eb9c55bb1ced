"""Run a PyTorch model with the arithmetic of a chosen GPU, and learn or check that of a real one."""

from .audit_report import Audit
from .auditing import audit, capture
from .comparison import compare
from .comparison_report import Comparison
from .emulation import emulate
from .report import NotEmulatedWarning, Report

__all__ = ["Audit", "Comparison", "NotEmulatedWarning", "Report", "audit", "capture", "compare", "emulate"]
