"""The graph's elementwise operations on LLVM vectors, with branch-free exp, tanh, sin and cos good to round-off."""

import math
from collections.abc import Sequence

from krl_dynamics.simulation.compiled.assembly import Assembly, literal, real

_ROUNDER = 1.5 * 2**52  # Adding this rounds to a whole number, and leaves that number in the low bits.
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17)  # π/2 as a sum, to twice the precision of a double.
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)  # As a sum, whose first part multiplies exactly.
# tanh(r)/r as a ratio of quadratics in r², interpolated at Chebyshev points: within 1e-17 for |r| ≤ ln(2)/4.
_TANH_ODD = (945.6457456839566, 105.06149298473329, 1.0)
_TANH_EVEN = (945.6457456839566, 420.27674154604944, 15.006147758714262)
TANH_GAIN = 2 / math.log(2)  # e²ˣ is 2 to the power of this times x.


class VectorMath:
    """Emits operations on vectors of one width."""

    def __init__(self, code: Assembly, width: int) -> None:
        self.code, self.width = code, width
        self.real, self.whole = real(width), f"<{width} x i64>"

    def apply(self, op: str, args: Sequence[str]) -> str:
        """One of `ELEMENTWISE`."""
        code, width, a, b = self.code, self.width, args[0], args[-1]
        match op:
            case "add" | "sub" | "mul" | "div":
                return code.arithmetic(op, a, b, width)
            case "neg":
                return code.emit(f"fneg {self.real} {a}")
            case "sqrt" | "floor" | "abs":
                return code.intrinsic("fabs" if op == "abs" else op, width, a)
            case "min" | "max":
                return code.intrinsic(f"{op}imum", width, a, b)
            case "less":
                return code.choose(code.compare("olt", a, b, width), literal(1), literal(0), width)
            case "sign":
                below = code.choose(code.compare("olt", a, literal(0), width), literal(-1), a, width)
                return code.choose(code.compare("ogt", a, literal(0), width), literal(1), below, width)
            case "where":
                return code.choose(code.compare("une", a, literal(0), width), args[1], b, width)
            case "tanh":
                return self.tanh(a)
            case "exp":
                return self.exp(a)
            case "sin" | "cos":
                return self.sine(a, quarter_turns=int(op == "cos"))
        return self.library(op, args)

    def library(self, function: str, args: Sequence[str]) -> str:
        """A function of the C library, entry by entry."""
        code, result = self.code, "poison"
        for i in range(self.width):
            entries = [("double", code.emit(f"extractelement {self.real} {arg}, i32 {i}")) for arg in args]
            value = code.call(function, "double", entries)
            result = code.emit(f"insertelement {self.real} {result}, double {value}, i32 {i}")
        return result

    def fma(self, a: str, b: str, c: str) -> str:
        """a·b + c, fused where the processor can do that."""
        return self.code.intrinsic("fmuladd", self.width, a, b, c)

    def polynomial(self, x: str, coefficients: Sequence[float]) -> str:
        """The constant term comes first. A long one is split in two, so that the halves' steps overlap."""
        if len(coefficients) > 4:
            square = self.apply("mul", [x, x])
            return self.fma(self.polynomial(square, coefficients[1::2]), x, self.polynomial(square, coefficients[::2]))
        value = literal(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            value = self.fma(value, x, literal(coefficient))
        return value

    def limit(self, x: str, beyond: str, bound: float) -> str:
        """The bound where x is `beyond` it, "ogt" or "olt"; and else x, even if that is NaN."""
        return self.code.choose(self.code.compare(beyond, x, literal(bound), self.width), literal(bound), x, self.width)

    def cast(self, value: str, source: str, target: str) -> str:
        return self.code.emit(f"bitcast {source} {value} to {target}")

    def bits(self, op: str, value: str, operand: int) -> str:
        return self.code.emit(f"{op} {self.whole} {value}, splat (i64 {operand})")

    def nearest(self, x: str, factor: float, bias: int = 0) -> tuple[str, str]:
        """The whole number n nearest to x × factor: as a double, and n + bias in the low bits of an integer."""
        shifted = self.fma(x, literal(factor), literal(_ROUNDER + bias))
        whole = self.cast(shifted, self.real, self.whole)
        return self.code.emit(f"fsub {self.real} {shifted}, {literal(_ROUNDER + bias)}"), whole

    def exp(self, x: str) -> str:
        """2ⁿ·eʳ with x = n·ln(2) + r. The power comes as two factors, which reach from underflow to overflow."""
        x = self.limit(self.limit(x, "ogt", 710), "olt", -746)
        n, _ = self.nearest(x, 1 / math.log(2))
        r = self.fma(n, literal(-_LN2[1]), self.fma(n, literal(-_LN2[0]), x))
        value = self.fma(self.polynomial(r, [1 / math.factorial(k) for k in range(1, 14)]), r, literal(1))
        half, first = self.nearest(n, 0.5, 1023)
        for exponent in (first, self.nearest(self.apply("sub", [n, half]), 1, 1023)[1]):
            power = self.cast(self.bits("shl", exponent, 52), self.whole, self.real)
            value = self.code.emit(f"fmul {self.real} {value}, {power}")
        return value

    def tanh(self, x: str) -> str:
        """With x = r + n·ln(2)/2 and tanh r = odd/even, it is (k + odd)/(k + even) for k = (2ⁿ − 1)(odd + even)/2."""
        x = self.limit(self.limit(x, "ogt", 20), "olt", -20)  # tanh(20) rounds to 1.
        n, exponent = self.nearest(x, TANH_GAIN, 1022)
        half_power = self.cast(self.bits("shl", exponent, 52), self.whole, self.real)
        r = self.fma(n, literal(-math.log(2) / 2), x)
        square = self.apply("mul", [r, r])
        # Not fused into the sums below, which leaves them to the processor's adders.
        odd = self.code.emit(f"fmul {self.real} {r}, {self.polynomial(square, _TANH_ODD)}")
        even = self.polynomial(square, _TANH_EVEN)
        k = self.apply("sub", [half_power, literal(0.5)]), self.apply("add", [odd, even])
        value = self.apply("div", [self.fma(*k, odd), self.fma(*k, even)])
        return self.limit(value, "olt", -1)  # Rounding can carry it past −1, which a formula's asin would mind.

    def activation(self, z: str, can_round: bool) -> str:
        """tanh(z / TANH_GAIN), to round-off beside 1 rather than beside the result. That is all that a layer needs.

        With z = r + n, it is (2ⁿ·up − down)/(2ⁿ·up + down), where up/down = (even + odd)/(even − odd) = 2ʳ.

        Args:
            can_round: Whether the processor rounds to a whole number in one instruction.
        """
        z = self.limit(self.limit(z, "ogt", 60), "olt", -60)
        whole = self.code.intrinsic("rint", self.width, z) if can_round else z
        n, exponent = self.nearest(whole, 1, 1023)
        power = self.cast(self.bits("shl", exponent, 52), self.whole, self.real)
        r = self.apply("sub", [z, whole if can_round else n])
        square = self.apply("mul", [r, r])
        slope = self.polynomial(square, [c * TANH_GAIN ** (4 - 2 * k) for k, c in enumerate(_TANH_ODD)])
        even = self.polynomial(square, [c * TANH_GAIN ** (5 - 2 * k) for k, c in enumerate(_TANH_EVEN)])
        up, down = self.fma(r, slope, even), self.fma(self.apply("neg", [r]), slope, even)
        return self.apply("div", [self.fma(up, power, self.apply("neg", [down])), self.fma(up, power, down)])

    def sine(self, x: str, quarter_turns: int) -> str:
        """sin(x + quarter_turns·π/2), from the Taylor series on the nearest quarter turn. LLVM shares their work."""
        code, width = self.code, self.width
        n, turns = self.nearest(x, 2 / math.pi)
        # This product must not be rounded, even where fusing it takes a call to the C library.
        r = self.fma(n, literal(-_HALF_PI[1]), code.intrinsic("fma", width, n, literal(-_HALF_PI[0]), x))
        # Past 10¹⁵ rad an angle has no digits left, but its sine should stay bounded.
        r = self.limit(self.limit(r, "ogt", 1), "olt", -1)
        square = self.apply("mul", [r, r])
        series = [(-1) ** (k // 2) / math.factorial(k) for k in range(18)]
        sine = self.fma(self.apply("mul", [r, square]), self.polynomial(square, series[3::2]), r)
        cosine = self.fma(square, self.polynomial(square, series[2::2]), literal(1))
        turns = self.bits("add", turns, quarter_turns)
        odd, opposite = (self.bits("icmp ne", self.bits("and", turns, bit), 0) for bit in (1, 2))
        value = code.choose(odd, cosine, sine, width)
        return code.choose(opposite, self.apply("neg", [value]), value, width)
