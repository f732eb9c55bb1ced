"""A schedule's epilogue, as the text and the arguments of a kernel that applies it to each total."""

from typing import Any, NamedTuple

import numpy as np

from ....codegen.cuda import source, stored_type
from ....codegen.gpu_kernels import statements
from ....numerics import F32, Cast, Format, Nested, Store
from ....spec.catalog import get_format
from ...fusion import Fusion
from ..matrices import cupy_matrices


class Input(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    strides: tuple[int | None, ...] = ()  # of an array, along m and n, where they are 0 or 1


class Epilogue(NamedTuple):
    cast: Cast
    inputs: tuple[Input, ...]  # one is named "total"
    result: Format

    @property
    def parameters(self) -> list[tuple[str, str, tuple[int | None, ...]]]:
        """With their types in C."""
        return [(name, stored_type(dtype), strides) for name, dtype, strides in self.inputs if name != "total"]

    @property
    def body(self) -> str:
        """Of a function that returns the result's code."""
        cast, codes = self.cast, [source(name, dtype) for name, dtype, _ in self.inputs]
        # The instruction does the work of thirty. It gives every NaN as the one that a sum has.
        narrows = isinstance(cast, Nested) and cast.outer in [Store(F32, get_format(name)) for name in ("bf16", "f16")]  # type: ignore[arg-type]
        if not narrows:
            return f"Result code;\n{statements(('code', cast(*codes)[0]))}\nreturn code;"
        (inner,) = cast.inner  # type: ignore[attr-defined]
        return (
            f"u32 wide;\n{statements(('wide', inner(*codes)[0] if inner else codes[0]))}\nResult code;\n"
            f'asm("cvt.rn.{self.result.name}.f32 %0, %1;" : "=h"(code) : "f"(__uint_as_float(wide)));\nreturn code;'
        )


def epilogue_of(fusion: Fusion, flipped: bool) -> tuple[Epilogue | None, list[Any]]:
    """With the arguments for its parameters."""
    inputs: list[Input] = []
    arguments: list[Any] = []
    for number, operand in enumerate(fusion.operands):
        if operand is None:
            inputs.append(Input("total", fusion.total.code_dtype))
        elif isinstance(operand, np.generic):
            inputs.append(Input(f"input{number}", operand.dtype))
            arguments.append(operand)
        else:
            x = cupy_matrices(operand, flipped)
            strides = tuple(stride if stride in (0, 1) else None for stride in x[2:4])
            inputs.append(Input(f"input{number}", operand.dtype, strides))
            arguments += x[:4]
    return Epilogue(fusion.epilogue, tuple(inputs), fusion.result) if fusion.epilogue else None, arguments
