"""Functions for emitted code, in LLVM's assembly language, where a comment starts with a semicolon.

The C library's `exp` and `log` take one number at a time, so a loop that calls them cannot be vectorised. These are
plain arithmetic, good to a unit or two in the last place, which LLVM inlines. Both reduce the argument to a small range
by way of a double's binary exponent, and sum a series there.

The C library has no `digamma`, and SciPy's takes longer to import than a small model does to sample.
"""

from __future__ import annotations

import math

from ppl.native.llvm import Function, literal

_ROUNDER = literal(1.5 * 2**52)  # adding this leaves the nearest whole number in a double's low bits
# log(2) in two parts. The first ends in so many zeros that its product with an exponent is exact.
_LN2_HIGH = literal(0.6931471803691238)
_LN2_LOW = literal(1.9082149292705877e-10)
_BITS_OF_ONE = 0x3FF0000000000000
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_BITS_OF_2_TO_THE_52 = 0x4330000000000000
_BERNOULLI_NUMBERS = {
    2: 1 / 6,
    4: -1 / 30,
    6: 1 / 42,
    8: -1 / 30,
    10: 5 / 66,
    12: -691 / 2730,
    14: 7 / 6,
    16: -3617 / 510,
}


def exp(function: Function, x: str) -> str:
    name = function.include("own.exp", _EXP)
    return function.call("double", name, ("double", x))


def log(function: Function, x: str, lost: str = "0.0") -> str:
    """Write log(x + lost), where `lost` is what rounding took off an x near 1."""
    name = function.include("own.log", _LOG)
    return function.call("double", name, ("double", x), ("double", lost))


def log1p(function: Function, x: str) -> str:
    one_more = function.let(f"fadd double {x}, 1.0")
    kept = function.let(f"fsub double {one_more}, 1.0")
    lost = function.let(f"fsub double {x}, {kept}")
    return log(function, one_more, lost)


def decay(function: Function, x: str) -> str:
    """Write exp(-|x|), which cannot overflow and so takes fewer instructions than `exp`."""
    name = function.include("own.decay", _DECAY)
    size = function.call("double", "llvm.fabs.f64", ("double", x))
    return function.call("double", name, ("double", size))


def log1p_of_share(function: Function, x: str) -> str:
    """Write log(1 + x) for an x from 0 to 1, where the series needs no reduction and there are no edges."""
    name = function.include("own.log1p_of_share", _LOG1P_OF_SHARE)
    return function.call("double", name, ("double", x))


def digamma(function: Function, x: str) -> str:
    """Write the derivative of `lgamma`. Near a root, its error is small beside 1 but not beside its value."""
    for called in ("llvm.log.f64", "llvm.roundeven.f64", "tan"):
        function.declare("double", called, "double")
    name = function.include("own.digamma", _DIGAMMA)
    return function.call("double", name, ("double", x))


def _polynomial(x: str, coefficients: list[float]) -> str:
    """Give instructions that leave the value of c0 + c1 x + c2 x² + ... in `%series`.

    Estrin's scheme takes it as (c0 + c1 x) + (c2 + c3 x) x² + ..., a polynomial in x² of half the length, and repeats.
    Few instructions then wait for each other.
    """
    lines: list[str] = []

    def let(instruction: str) -> str:
        register = f"%p{len(lines)}"
        lines.append(f"{register} = {instruction}")
        return register

    terms = [literal(coefficient) for coefficient in coefficients]
    power = x
    while len(terms) > 1:
        pairs = []
        for low, high in zip(terms[::2], terms[1::2], strict=False):
            product = let(f"fmul contract double {high}, {power}")
            pairs.append(let(f"fadd contract double {product}, {low}"))
        unpaired = terms[2 * len(pairs) :]
        terms = pairs + unpaired
        power = let(f"fmul double {power}, {power}")
    lines.append(f"%series = fadd double {terms[0]}, -0.0")
    return "\n".join(lines)


#: From `%y`, this leaves exp(r) in `%small`, and n in the low bits of `%shifted`.
_REDUCED_EXP = f"""; exp(y) = 2^n exp(r), where n is the whole number nearest to y / log(2), and r = y - n log(2).
%scaled = fmul contract double %y, {literal(1 / math.log(2))}
%shifted = fadd contract double %scaled, {_ROUNDER}
%n = fsub double %shifted, {_ROUNDER}
%high = fmul contract double %n, {_LN2_HIGH}
%rough = fsub contract double %y, %high
%low = fmul contract double %n, {_LN2_LOW}
%r = fsub contract double %rough, %low
; exp(r) = 1 + r (1 + r / 2! + r^2 / 3! + ...)
{_polynomial("%r", [1 / math.factorial(n) for n in range(1, 14)])}
%rest = fmul contract double %series, %r
%small = fadd contract double %rest, 1.0"""

_EXP = f"""define internal double @own.exp(double %x) alwaysinline {{
; Keep to the range beyond which the result is 0 or infinite.
%under = fcmp olt double %x, -746.0
%raised = select i1 %under, double 0.0, double %x
%over = fcmp ogt double %raised, 710.0
%y = select i1 %over, double 710.0, double %raised
{_REDUCED_EXP}
; 2^n is built from its bits as two factors, so that the result can overflow or underflow.
%bits = bitcast double %shifted to i64
%biased = add i64 %bits, 2046
%half = lshr i64 %biased, 1
%other = sub i64 %biased, %half
%a.bits = shl i64 %half, 52
%b.bits = shl i64 %other, 52
%a = bitcast i64 %a.bits to double
%b = bitcast i64 %b.bits to double
%part = fmul double %small, %a
%whole = fmul double %part, %b
%result = select i1 %under, double 0.0, double %whole
ret double %result
}}"""

_DECAY = f"""define internal double @own.decay(double %size) alwaysinline {{
%negated = fneg double %size
%under = fcmp olt double %negated, -746.0
%y = select i1 %under, double 0.0, double %negated
{_REDUCED_EXP}
; 2^(n + 100) is built from its bits, and the last product may underflow.
%bits = bitcast double %shifted to i64
%biased = add i64 %bits, 1123
%power.bits = shl i64 %biased, 52
%power = bitcast i64 %power.bits to double
%part = fmul double %small, %power
%whole = fmul double %part, {literal(2.0**-100)}
%result = select i1 %under, double 0.0, double %whole
ret double %result
}}"""

_LOG1P_OF_SHARE = f"""define internal double @own.log1p_of_share(double %x) alwaysinline {{
; log(1 + x) = 2 atanh(s) = 2 s (1 + s^2 / 3 + s^4 / 5 + ...), where s = x / (x + 2) is at most 1/3.
%half = fmul contract double %x, 0.5
%above = fadd contract double %half, 1.0
%twice = fdiv double %x, %above
%z = fmul double %twice, %twice
{_polynomial("%z", [1 / (2 * n + 1) / 4**n for n in range(16)])}
%result = fmul contract double %series, %twice
ret double %result
}}"""

_LOG = f"""define internal double @own.log(double %x, double %lost) alwaysinline {{
; A subnormal number has no exponent to read, so a tiny one is first multiplied by 2^100.
%tiny = fcmp olt double %x, {literal(2.0**-1000)}
%magnified = fmul double %x, {literal(2.0**100)}
%y = select i1 %tiny, double %magnified, double %x
; x = 2^n m, with m from sqrt(1/2) to sqrt(2). The exponent becomes a double by way of the low bits of 2^52.
%bits = bitcast double %y to i64
%moved = add i64 %bits, {_BITS_OF_ONE - _BITS_OF_ROOT_HALF}
%exponent = lshr i64 %moved, 52
%tagged = or i64 %exponent, {_BITS_OF_2_TO_THE_52}
%floating = bitcast i64 %tagged to double
%bias = select i1 %tiny, double {literal(2.0**52 + 1123)}, double {literal(2.0**52 + 1023)}
%n = fsub double %floating, %bias
%fraction = and i64 %moved, {2**52 - 1}
%m.bits = add i64 %fraction, {_BITS_OF_ROOT_HALF}
%m = bitcast i64 %m.bits to double
; f = m - 1, with the lost digits put back.
%rounded = fsub double %m, 1.0
%near = fcmp oeq double %n, 0.0
%back = select i1 %near, double %lost, double 0.0
%f = fadd double %rounded, %back
; log(m) = 2 atanh(s) = s (2 + 2 s^2 / 3 + 2 s^4 / 5 + ...), where s = f / (f + 2).
%above = fadd double %f, 2.0
%s = fdiv double %f, %above
%z = fmul double %s, %s
{_polynomial("%z", [2 / (2 * n + 1) for n in range(10)])}
%atanh = fmul contract double %series, %s
%powers = fmul contract double %n, {literal(math.log(2))}
%usual = fadd contract double %powers, %atanh
; Zero, negative numbers, NaN and infinity.
%zero = fcmp oeq double %x, 0.0
%edge = select i1 %zero, double {literal(-math.inf)}, double {literal(math.nan)}
%positive = fcmp ogt double %x, 0.0
%inside = select i1 %positive, double %usual, double %edge
%endless = fcmp oeq double %x, {literal(math.inf)}
%result = select i1 %endless, double %x, double %inside
ret double %result
}}"""

_DIGAMMA = f"""define internal double @own.digamma(double %x) noinline {{
start:
%negative = fcmp olt double %x, 0.0
br i1 %negative, label %reflect, label %test
; psi(x) = psi(1 - x) - pi / tan(pi x), which has no value at a whole number.
reflect:
%mirrored = fsub double 1.0, %x
%nearest = call double @llvm.roundeven.f64(double %x)
%fraction = fsub double %x, %nearest
%angle = fmul double %fraction, {literal(math.pi)}
%tangent = call double @tan(double %angle)
%quotient = fdiv double {literal(math.pi)}, %tangent
%pole = fcmp oeq double %fraction, 0.0
%reflection = select i1 %pole, double {literal(math.nan)}, double %quotient
br label %test
; psi(y) = psi(y + 1) - 1 / y, until y is large enough for the series.
test:
%y = phi double [%x, %start], [%mirrored, %reflect], [%next, %step]
%owed = phi double [0.0, %start], [%reflection, %reflect], [%more, %step]
%inverse = fdiv double 1.0, %y
%small = fcmp olt double %y, 8.0
br i1 %small, label %step, label %sum
step:
%next = fadd double %y, 1.0
%more = fadd double %owed, %inverse
br label %test
; psi(y) = log(y) - 1 / (2 y) - B2 / (2 y^2) - B4 / (4 y^4) - ...
sum:
%log = call double @llvm.log.f64(double %y)
%z = fmul double %inverse, %inverse
{_polynomial("%z", [number / n for n, number in _BERNOULLI_NUMBERS.items()])}
%tail = fmul contract double %series, %z
%half = fmul contract double %inverse, 0.5
%correction = fadd contract double %half, %tail
%psi = fsub double %log, %correction
%result = fsub double %psi, %owed
ret double %result
}}"""
