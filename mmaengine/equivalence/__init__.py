"""Whether backends, recordings and architectures give the bits that they should."""

from .checks import numerical_checks
from .laws import check_laws
from .recording import record, replay
from .report import Counterexample, Finding, Findings, Report, Row
from .vendors import Comparison, compare_architectures
from .verification import verify

__all__ = [
    "Comparison",
    "Counterexample",
    "Finding",
    "Findings",
    "Report",
    "Row",
    "check_laws",
    "compare_architectures",
    "numerical_checks",
    "record",
    "replay",
    "verify",
]
