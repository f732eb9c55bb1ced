"""Each kind of arithmetic on exact fractions, one dot product at a time: slow, plain, and a judge of the real models.

It shares no code with mmaengine, and reads only the fields of formats and models. A finite number other than zero is a
Fraction. Zeros, infinities and NaNs are floats, whose own arithmetic gets their signs right.
"""

import math
from fractions import Fraction
from types import SimpleNamespace
from typing import NamedTuple


def ieee(exponent_bits, fraction_bits):
    bias = 2 ** (exponent_bits - 1) - 1
    return SimpleNamespace(exponent_bits=exponent_bits, fraction_bits=fraction_bits, bias=bias, has_zero=True)


FORMATS = {"f32": ieee(8, 23), "f16": ieee(5, 10), "bf16": ieee(8, 7)}
F32 = FORMATS["f32"]


class Nan(float):
    """A NaN that remembers its sign, and its payload as a fraction of one."""

    def __new__(cls, negative, payload):
        nan = super().__new__(cls, "nan")
        nan.negative, nan.payload = negative, payload
        return nan


class Term(NamedTuple):
    value: Fraction | float
    exponent: int | None  # the one that hardware aligns by; only finite numbers other than zero have one


def two(exponent):
    return Fraction(1 << exponent) if exponent >= 0 else Fraction(1, 1 << -exponent)


def lowest(fmt):
    """The exponent of the smallest normal number."""
    return fmt.has_zero - fmt.bias


def is_number(x):
    return isinstance(x, Fraction)


def is_special(x):
    return not is_number(x) and x != 0


def as_float(x):
    """Keeps the sign and the class."""
    return (1.0 if x > 0 else -1.0) if is_number(x) else x


def is_negative(x):
    return math.copysign(1, as_float(x)) < 0


def leading(x):
    guess = abs(x.numerator).bit_length() - x.denominator.bit_length()
    return guess if abs(x) >= two(guess) else guess - 1


def decode(fmt, code):
    code >>= fmt.padding_bits
    code, fraction = divmod(code, 1 << fmt.fraction_bits)
    code, field = divmod(code, 1 << fmt.exponent_bits)
    sign = -1 if fmt.signed and code & 1 else 1
    part = Fraction(fraction, 1 << fmt.fraction_bits)
    is_top = field == 2**fmt.exponent_bits - 1
    if fmt.specials == "ieee" and is_top:
        return Nan(sign < 0, part) if part else sign * math.inf
    if fmt.specials == "nan_only" and is_top and fraction == 2**fmt.fraction_bits - 1:
        return Nan(sign < 0, Fraction(1, 2))
    if field or not fmt.has_zero:
        return sign * (1 + part) * two(field - fmt.bias)
    if not part and sign < 0 and fmt.specials == "fnuz":
        return Nan(True, Fraction(1, 2))
    return sign * part * two(lowest(fmt)) if part else sign * 0.0


def encode(fmt, x):
    steps, top = 1 << fmt.fraction_bits, 2**fmt.exponent_bits - 1
    if isinstance(x, Nan):
        negative, magnitude = x.negative, top * steps + math.floor(x.payload * steps)
    elif is_number(x):
        exponent = max(leading(x), lowest(fmt))
        negative, magnitude = x < 0, (exponent - lowest(fmt) + abs(x) / two(exponent)) * steps
    else:
        negative, magnitude = is_negative(x), 0 if x == 0 else top * steps
    assert magnitude == int(magnitude), "the format does not hold this number"
    return (negative * (top + 1) * steps + int(magnitude)) << fmt.padding_bits


def times(x, y):
    return x * y if is_number(x) and is_number(y) else as_float(x) * as_float(y)


def add(values):
    """Exactly. It is -0 only if every value is."""
    if specials := [x for x in values if is_special(x)]:
        return sum(specials)
    return sum(filter(is_number, values)) or (-0.0 if all(x == 0 and is_negative(x) for x in values) else 0.0)


def to_multiple(x, unit, mode):
    """Round to a multiple of 2^unit."""
    if not is_number(x):
        return x
    below, rest = divmod(x / two(unit), 1)
    goes_up = {
        "down": False,
        "up": rest > 0,
        "odd": rest > 0 and below % 2 == 0,
        "toward_zero": rest > 0 and x < 0,
        "nearest_away": 2 * rest > 1 or (2 * rest == 1 and x > 0),
        "nearest_even": 2 * rest > 1 or (2 * rest == 1 and below % 2 == 1),
    }[mode]
    return (below + goes_up) * two(unit) or as_float(x) * 0.0


def to_format(x, fmt, mode="nearest_even", fraction_bits=None):
    """What is too large after rounding is infinite, in any mode."""
    if is_number(x):
        x = to_multiple(x, max(leading(x), lowest(fmt)) - (fraction_bits or fmt.fraction_bits), mode)
    return as_float(x) * math.inf if is_number(x) and leading(x) >= 2**fmt.exponent_bits - 1 - fmt.bias else x


def flushed(x, fmt, fate):
    limit = min(lowest(fmt), -126) if fate == "flush_f32_range" else lowest(fmt)
    if fate == "keep" or is_special(x) or abs(x) >= two(limit):
        return x
    return 0.0 if fate == "flush_to_positive" else as_float(x) * 0.0


def accumulated(x, fmt, mode, model):
    """Rounded, and flushed if the number that the model's tininess names is subnormal."""
    fate, judged = model.accumulator_subnormals, x
    if model.tininess == "unbounded" and is_number(x):
        judged = to_multiple(x, leading(x) - fmt.fraction_bits, mode)
    if model.tininess != "result" and is_number(judged) and flushed(judged, fmt, fate) == 0:
        return flushed(judged, fmt, fate)
    return flushed(to_format(x, fmt, mode), fmt, fate)


def plus_zero(x):
    return 0.0 if x == 0 else x


def quiet(nan):
    return Nan(nan.negative, Fraction(1, 2) + nan.payload % Fraction(1, 2))


def term(x, fmt):
    return Term(x, max(leading(x), lowest(fmt)) if is_number(x) else None)


def product(*terms):
    value = Fraction(1)
    for each in terms:
        value = times(value, each.value)
    return Term(value, sum(each.exponent for each in terms) if is_number(value) else None)


def top(terms, *floors):
    """The largest exponent. Where there is none, any will do."""
    return max((e for e in (*(each.exponent for each in terms), *floors) if e is not None), default=-(10**4))


def aligned_sum(terms, unit, mode):
    return add([to_multiple(each.value, unit, mode) for each in terms])


def runs(items, length):
    return [items[at : at + length] for at in range(0, len(items), length)]


def fused(model, unit, a, b, c, scales):
    fmt = F32 if model.narrowing else unit.d
    if model.widen_to:
        a, b = ([term(x.value, FORMATS[model.widen_to]) for x in operand] for operand in (a, b))
    if model.exact_block:
        blocks = runs([times(x.value, y.value) for x, y in zip(a, b, strict=True)], model.exact_block)
        terms = [
            Term(times(add(block), scale.value), scale.exponent if any(block) else None)
            for block, scale in zip(blocks, scales[:: model.exact_block], strict=True)
        ]
        steps = runs(terms, model.group // model.exact_block)
    else:
        terms = [product(*factors) for factors in zip(a, b, scales, strict=True)]
        steps = runs(terms, model.group)
    if model.interleave:
        count = max(len(steps), min(2, len(terms)))
        steps = [[x for run in runs(terms, model.interleave)[turn::count] for x in run] for turn in range(count)]
    c = flushed(c, unit.d, model.accumulator_subnormals)
    total = c if model.c_joins == "first" else 0.0
    for step in steps:
        step = [*step, term(total, unit.c if total is c and unit.c != unit.d and not model.converts else fmt)]
        total = aligned_sum(step, top(step, model.min_exponent) - model.alignment_bits, model.alignment_rounding)
        total = flushed(to_format(total, fmt, model.rounding, model.result_bits), fmt, model.accumulator_subnormals)
    if model.c_joins == "last":
        total = flushed(to_format(add([total, c]), fmt), fmt, model.accumulator_subnormals)
    if model.narrowing:
        total = flushed(to_format(plus_zero(total), unit.d, model.narrowing), unit.d, model.accumulator_subnormals)
        return total if model.converts else plus_zero(total)
    return plus_zero(total)


def exact(model, unit, a, b, c):
    def rounded(values, fmt, mode):
        total = add(values if model.signed_zero else [*values, 0.0])
        return accumulated(total, fmt, mode, model)

    values = [product(a[k], b[k]).value for start in range(model.stride) for k in range(start, unit.k, model.stride)]
    c, fmt = flushed(c, unit.d, model.accumulator_subnormals), F32 if model.narrowing else unit.d
    total = -0.0 if model.partial_sum else c
    for step in runs(values, model.group):
        total = rounded([total, *step], FORMATS.get(model.partial_sum, fmt), model.rounding)
    if model.partial_sum:
        total = rounded([total, c], fmt, "nearest_even")
    if model.narrowing:
        total = accumulated(total, unit.d, model.narrowing, model)
    return total


def fma(model, unit, a, b, c):
    def step(**operands):
        for name in model.nan_priority:
            if isinstance(operands[name], Nan):
                return quiet(operands[name])
        total = add([times(operands["a"], operands["b"]), operands["c"]])
        return decode(unit.d, model.nan) if total != total else accumulated(total, unit.d, "nearest_even", model)

    order = [run[place] for run in runs(range(unit.k), len(model.k_order) or 1) for place in model.k_order or [0]]
    c, total = flushed(c, unit.d, model.accumulator_subnormals), None
    for chain in range(model.chains):
        partial = c if chain == 0 and model.c_joins == "first" else 0.0
        for k in order[chain :: model.chains]:
            partial = step(a=a[k].value, b=b[k].value, c=partial)
        total = step(a=total, b=Fraction(1), c=partial) if chain else partial
    return step(a=c, b=Fraction(1), c=total) if model.c_joins == "last" else total


def pairwise(model, unit, a, b, c):
    def in_f32(x):
        return accumulated(x, F32, model.rounding, model)

    level = [in_f32(product(x, y).value) for x, y in zip(a, b, strict=True)]
    while len(level) > 1:
        level = [in_f32(add(pair)) for pair in runs(level, 2)]
    return in_f32(add([flushed(c, F32, model.input_subnormals), *level]))


def staged(model, unit, a, b, c):
    terms = [product(x, y) for x, y in zip(a, b, strict=True)]
    values = [as_float(x) * math.inf if is_number(x) and leading(x) >= 128 else x for x, _ in terms]
    if any(map(is_special, [*values, c])):
        return add([*values, c])
    ways = [terms[way :: model.ways] for way in range(model.ways)]
    sums = [aligned_sum(way, top(way) - model.alignment_bits, "toward_zero") for way in ways]
    total = add([to_multiple(x, top(terms) - model.alignment_bits, "down") for x in sums])
    c_exponent = top([term(c, F32)], -126)
    largest = top(terms, c_exponent)
    if model.c_reach and c_exponent < largest - model.c_reach:
        c = 0.0
    c = to_multiple(c, largest - model.alignment_bits, "down")
    total = add([to_multiple(total, largest - model.sum_bits, "down"), c, 0.0])
    return to_format(plus_zero(to_multiple(total, top([term(total, F32)], -126) - model.total_bits, "down")), F32)


def ones_complement(model, fmt, terms, c):
    c = flushed(c, F32, "flush")
    numbers = list(filter(is_number, [c, *(each.value for each in terms)]))
    if not numbers:
        return 0.0
    largest = max(map(leading, numbers))
    if lowest(fmt) > -126:
        largest = max(largest, lowest(fmt))
    unit = max(top(terms) - model.alignment_bits, largest - model.leading_bits)
    count = 0
    for x in (c, *(each.value for each in terms)):
        size = abs(Fraction(x)) // two(unit)
        count += size if is_negative(x) == is_negative(c) else -size - 1
    total = (-count if is_negative(c) else count) * two(unit)
    if not total or abs(to_multiple(total, leading(total) - fmt.fraction_bits, "nearest_even")) < two(-126):
        return 0.0
    return to_format(total, fmt)


def clustered(model, fmt, terms, c):
    sums = [aligned_sum(each, top(each) - model.alignment_bits, "down") for each in runs(terms, model.cluster)]
    unit = max(top(terms) - model.alignment_bits, top([term(c, fmt)], lowest(fmt)) - model.leading_bits)
    if abs(c) < two(unit) and unit > lowest(fmt):
        c = 0.0
    return to_format(add([to_multiple(x, unit, "down") for x in (*sums, c)]), fmt)


def rdna(model, unit, a, b, c):
    terms = [product(x, y) for x, y in zip(a, b, strict=True)]
    plain = add([each.value for each in terms])
    if any(isinstance(x.value, Nan) for x in (*a, *b)):
        return decode(unit.d, model.operand_nan)
    if plain != plain:
        return decode(unit.d, model.product_nan)
    if isinstance(c, Nan):
        return quiet(c)
    if is_special(plain) or is_special(c):
        return add([plain, c])
    step = ones_complement if model.__struct_config__.tag == "ones_complement" else clustered
    total = plus_zero(step(model, F32 if model.narrowing else unit.d, terms, c))
    return to_format(total, unit.d, model.narrowing) if model.narrowing else total


STEPS = {
    "pairwise": pairwise,
    "staged": staged,
    "ones_complement": rdna,
    "clustered": rdna,
}


def integer(unit, a, b, c):
    def value(fmt, code):
        code %= 1 << fmt.bits
        return code - (1 << fmt.bits) if fmt.signed and code >> (fmt.bits - 1) else code

    total = value(unit.c, c)
    products = [value(unit.a, x) * value(unit.b, y) for x, y in zip(a, b, strict=True)]
    if unit.model.product == "xor":
        products = [x ^ y for x, y in zip(a, b, strict=True)]
    for step in runs(products, unit.model.group or unit.k):
        total += sum(step)
        if unit.model.saturate:
            total = min(max(total, -(2**31)), 2**31 - 1)
    return total % 2**32


def dot(unit, a, b, c, scale_a=None, scale_b=None):
    """D's code from one instruction of an Arithmetic. Codes are ints: lists of them for a row, a column and scales."""
    model, kind = unit.model, unit.model.__struct_config__.tag
    if kind == "integer":
        return integer(unit, a, b, c)

    def operand(fmt, codes, fate="keep"):
        return [term(flushed(decode(fmt, code), fmt, fate), fmt) for code in codes]

    def settled(x):
        """A NaN that no rule has chosen is the model's own, and arithmetic on a Nan gives a plain one."""
        return decode(unit.d, model.nan) if x != x and not isinstance(x, Nan) else x

    a, b = operand(unit.a, a, model.input_subnormals), operand(unit.b, b, model.input_subnormals)
    c = decode(unit.c, c)
    if kind == "exact":
        return encode(unit.d, settled(exact(model, unit, a, b, c)))
    if kind == "fma":
        return encode(unit.d, fma(model, unit, a, b, c))
    if kind == "fused":
        scales = [product()] * unit.k
        if unit.scale:
            pairs = zip(operand(unit.scale, scale_a), operand(unit.scale, scale_b), strict=True)
            scales = [product(*pair) for pair in pairs for _ in range(unit.scale_block)][: unit.k]
        return encode(unit.d, settled(fused(model, unit, a, b, c, scales)))
    for row, column in zip(runs(a, model.group), runs(b, model.group), strict=True):
        c = settled(STEPS[kind](model, unit, row, column, c))
    return encode(unit.d, c)
