"""Running jobs of bit patterns."""

from .backend import Backend, Source
from .drivers.host import HOST
from .evaluation import evaluate, loaded, terms_of
from .fusion import Fusion, Scales
from .job import SCALE_TILE, Job
from .memory import Array, Device, Memory
from .order import PADDING, Order, Run, Sum, order_of, runs_of
from .schedule import FUSED, JOINS, OPTIONS, ORDERING, PIECES, PLAIN, SCALE_ORDERS, Schedule
from .walk import Walk, adds_c_last, total_format
