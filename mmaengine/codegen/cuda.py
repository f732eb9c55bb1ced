"""Traced values as CUDA C++. A thread's outputs are computed in step, as small arrays that end up in registers."""

from typing import Any, NamedTuple

import numpy as np

from .trace import Printer, Value

_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"divide": "/", "left_shift": "<<", "right_shift": ">>", "equal": "==", "not_equal": "!="},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
}
_WRAPPING = ("add", "subtract", "multiply", "left_shift")
_FUNCTIONS = {
    **{name: name for name in ("trunc", "floor", "ceil", "rint", "copysign")},
    **{"absolute": "fabs", "maximum": "fmax", "minimum": "fmin", "fused_multiply_add": "fma", "multiply_add": "fma"},
}
# HIP has these functions too, but ignores their rounding modes.
_DIRECTED = {"truncate_to_f32": "__int2float_rz", "add_floor": "__fma_rd"}
_TO_FLOAT = {4: "__int_as_float", 8: "__longlong_as_double"}
_FROM_FLOAT = {4: "__float_as_int", 8: "__double_as_longlong"}


class Expression(NamedTuple):
    """C++ text, and the indices (i for a thread's rows, j for its columns) that it depends on."""

    text: str
    indices: str = ""


def stored_type(dtype: Any) -> str:
    dtype = np.dtype(dtype)
    if dtype.kind in "fb":
        return {"float32": "float", "float64": "double", "bool": "bool"}[dtype.name]
    width = {1: "char", 2: "short", 4: "int", 8: "long long"}[dtype.itemsize]
    return f"{'unsigned' if dtype.kind == 'u' else 'signed'} {width}"


def register_type(dtype: Any) -> str:
    """Narrow integers live in whole registers. Only a cast wraps them; the arithmetic never needs more."""
    dtype = np.dtype(dtype)
    return stored_type(np.int32 if dtype.kind in "iu" and dtype.itemsize < 4 else dtype)


def source(text: str, dtype: Any, indices: str = "") -> Value:
    """An input of the traced code."""
    return Value("source", dtype, detail=Expression(text, indices))


class Statements(Printer[Expression]):
    """Uses the template's macros EACH and CUDA_OR, and its constants SIZE_i and SIZE_j."""

    def assign(self, target: str, value: Value, operator: str = "=") -> None:
        text, indices = self.printed(value)
        self.lines.append(f"{_loops(indices)}{target} {operator} {text};")

    def operation(self, value: Value, arguments: list[Expression]) -> Expression:
        if value.op == "source" and value.detail.indices in ("", "ij"):
            return value.detail
        if value.op == "constant":
            return Expression(_literal(value.detail))
        if value.op == "primitive" and value.detail.__name__ in _DIRECTED:
            portable, listed = self.expanded(value), ", ".join(argument.text for argument in arguments)
            text, indices = f"CUDA_OR({_DIRECTED[value.detail.__name__]}({listed}), {portable.text})", portable.indices
        elif value.op == "source":
            text, indices = value.detail
        elif value.op == "look_up":
            table, items = f"table{len(self.lines)}", ", ".join(map(str, value.detail))
            self.lines.append(f"static const {stored_type(value.dtype)} {table}[] = {{{items}}};")
            text, indices = f"{table}[{arguments[0].text}]", arguments[0].indices
        else:
            text = _expression(value, *(argument.text for argument in arguments))
            indices = "".join(index for index in "ij" if any(index in argument.indices for argument in arguments))
        name, kind = f"v{len(self.lines)}", register_type(value.dtype)
        element = name + "".join(f"[{index}]" for index in indices)
        sizes = "".join(f"[SIZE_{index}]" for index in indices)
        self.lines.append(f"{kind} {name}{sizes}; {_loops(indices)}{element} = {text};")
        return Expression(element, indices)


def _loops(indices: str) -> str:
    return "".join(f"EACH({index}) " for index in indices)


def _literal(number: Any) -> str:
    size = number.dtype.itemsize
    bits = f"{int(number.view(f'u{size}')):#x}ull"
    if number.dtype.kind == "f":
        return f"{_TO_FLOAT[size]}(({stored_type(f'i{size}')}){bits})"
    return f"(({stored_type(number.dtype)}){bits})"


def _expression(value: Value, *operands: str) -> str:
    op = value.detail.__name__ if value.op == "primitive" else value.op
    given, x = value.arguments[-1].dtype, operands[0]
    unsigned = f"({stored_type(f'u{max(given.itemsize, 4)}')})"  # signed overflow would be undefined
    if op in _OPERATORS:
        return f"{unsigned if op in _WRAPPING and given.kind == 'i' else ''}{x} {_OPERATORS[op]} {operands[1]}"
    if op in _FUNCTIONS and given.kind == "f":
        return f"{_FUNCTIONS[op]}{'f' if given.itemsize == 4 else ''}({', '.join(operands)})"
    match op:
        case "where":
            return "{} ? {} : {}".format(*operands)
        case "maximum" | "minimum":
            return f"{x} {'>' if op == 'maximum' else '<'} {operands[1]} ? {x} : {operands[1]}"
        case "absolute":
            return f"{x} < 0 ? -{unsigned}{x} : {unsigned}{x}"
        case "negative":
            return f"-{x}" if given.kind == "f" else f"-{unsigned}{x}"
        case "invert":
            return f"{'!' if given.kind == 'b' else '~'}{x}"
        case "add_exponents":
            return "{} + {}".format(*operands)
        case "multiply_add":
            return "{} * {} + {}".format(*operands)
        case "view" if value.dtype.kind == "f":
            return f"{_TO_FLOAT[given.itemsize]}({x})"
        case "view" if given.kind == "f":
            return f"{_FROM_FLOAT[given.itemsize]}({x})"
        case "view" | "astype":
            return f"({stored_type(value.dtype)}){x}"
    raise NotImplementedError(op)
