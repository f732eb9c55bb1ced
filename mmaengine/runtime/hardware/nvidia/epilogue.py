"""A schedule's epilogue, as the text and the arguments of a kernel that applies it to each total."""

from typing import Any, NamedTuple

import numpy as np

from ....codegen.cuda import source, stored_type
from ....codegen.gpu_kernels import statements
from ....numerics import F32, Cast, Format, Nested, Store
from ....spec.catalog import get_format
from ...fusion import Fusion
from .matrices import describe


class Input(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    axes: str | None  # those of m and n along which it varies; None for a scalar


class Epilogue(NamedTuple):
    cast: Cast
    inputs: tuple[Input, ...]  # one is named "total"
    result: Format

    @property
    def parameters(self) -> list[tuple[str, str, str | None]]:
        """With their types in C."""
        return [(name, stored_type(dtype), axes) for name, dtype, axes in self.inputs if name != "total"]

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
            inputs.append(Input("total", fusion.total.code_dtype, None))
        elif isinstance(operand, np.generic):
            inputs.append(Input(f"input{number}", operand.dtype, None))
            arguments.append(operand)
        else:
            x = describe(operand, flipped)
            axes = "".join(axis for axis, stride in zip("mn", x[2:4], strict=True) if stride)
            inputs.append(Input(f"input{number}", operand.dtype, axes))
            arguments += x[:4]
    return Epilogue(fusion.epilogue, tuple(inputs), fusion.result) if fusion.epilogue else None, arguments
