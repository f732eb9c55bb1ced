"""What an instruction is: its operands, their layouts, and its arithmetic on each architecture."""

from .atom import Architecture, Atom, Implementation, Operand, Residence, Shape
from .evidence import EVIDENCE_WORDS, PART_WORDS, Evidence, Part, standing
from .hard_inputs import exact_precision, hard_codes, kinds
from .layout import Axis, Digit, Holding, Layout, Place
from .roles import ALL, FACTORS, INSTRUCTION_ROLES, ROLES, SCALE_OF
from .sparsity import PATTERN_WORDS, expanded, first_places, kept_k
