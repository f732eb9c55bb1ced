"""The merges of merging.py as a kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...codegen.cpu_product import Strided
from ...codegen.teams import Cell
from ...codegen.trace import as_value
from ...numerics import Values
from .merging import threads_of_a_row
from .stages import PEAK, TOTAL, Stages, value_of

_SHARE, _DECAY, _LARGEST = range(PEAK + 1, PEAK + 4)  # further places in a row's tail


class Merge(Stages):
    """From a tile's parts to its result. The first part's place holds what is merged so far."""

    def __call__(self, tile: Values) -> None:
        self._begin(tile)
        self.first_part = self.f.now(tile * self.sizes.parts)
        self.merged = self._part(self.first_part)
        if self.form.merge == "in_turn":
            self._in_turn()
        else:
            self._by_logarithms()

    def _for_parts(self, work: Callable[[Strided], None], first: Any = 0, step: int = 1) -> None:
        with self.f.loop(first, self.sizes.parts, step) as number:
            work(self._part(self.first_part + number))

    def _in_turn(self) -> None:
        softmax, merged = self.softmax, self.merged

        def blend(cell: Cell, part: Strided) -> None:
            old, new = (self._tail(cell.row, place).of(part) for place in (_DECAY, _SHARE))
            cell.set(merged, value_of(softmax.blended, cell.of(merged), old, cell.of(part), new))

        def find_decays(part: Strided) -> None:
            old, own = self.f.now(peak.of(merged)), value_of(softmax.natural_peak, peak.of(part))
            new = np.maximum(old, own)
            self._tail(row, _DECAY).set(part, value_of(softmax.natural_decay, old, new))
            self._tail(row, _SHARE).set(part, value_of(softmax.natural_decay, own, new))
            peak.set(merged, new)
            blend(self._tail(row, TOTAL), part)

        with self.team.each_row(0, self.rows) as row:
            peak = self._tail(row, PEAK)
            peak.set(merged, value_of(softmax.natural_peak, peak.of(merged)))
            self._for_parts(find_decays, first=1)
        with self.team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            self._for_parts(lambda part: blend(cell, part), first=1)
            self._store(cell, value_of(softmax.normalized, cell.of(merged), self._tail(cell.row, TOTAL).of(merged)))

    def _by_logarithms(self) -> None:
        softmax, merged, threads = self.softmax, self.merged, threads_of_a_row(self.form.tile.width)
        sums, outputs = self.team.table(np.float32, threads), self.team.table(np.float32, self.form.line)

        def find_logarithm(part: Strided) -> None:
            log.set(part, value_of(softmax.log_total, self._tail(row, PEAK).of(part), self._tail(row, TOTAL).of(part)))
            peak.set(merged, np.maximum(peak.of(merged), log.of(part)))

        def exp_less(part: Strided) -> Values:
            return value_of(softmax.exp_of_difference, log.of(part), peak.of(merged))

        def add_share(part: Strided) -> None:
            total, share = (self._tail(cell.row, place).of(part) for place in (TOTAL, _SHARE))
            cell.set(outputs, value_of(softmax.weighted, cell.of(part), total, share, cell.of(outputs)))

        with self.team.each_row(0, self.rows) as row:
            log, peak = self._tail(row, _SHARE), self._tail(row, _LARGEST)
            peak.set(merged, as_value(-np.inf, np.float32))
            self._for_parts(find_logarithm)
            with self.f.loop(0, threads) as thread:
                own = Cell(row, thread)
                own.set(sums, as_value(0, np.float32))
                self._for_parts(lambda part: own.set(sums, own.of(sums) + exp_less(part)), thread, threads)
            of_threads = (Cell(row, thread).of(sums) for thread in range(threads))
            peak.set(merged, value_of(softmax.log_of_all, peak.of(merged), *of_threads))
            self._for_parts(lambda part: log.set(part, exp_less(part)))
        with self.team.each_cell(0, self.rows, self.sizes.value_width) as cell:
            cell.set(outputs, cell.zeros())
            self._for_parts(add_share)
            self._store(cell, cell.of(outputs))
