"""Formulas as LaTeX. A user's name can only ever come out as text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping

import sympy

from krl_dynamics.base.formula import FUNCTIONS, SUBSCRIPT, parse_formula
from krl_dynamics.base.parameter import Estimate

_SMALL = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_GREEK = {*_SMALL.split(), "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"}
_COMMANDS = {name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "min", "max")}
_COMMANDS |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "log": "ln", "log10": "log_{10}", "log2": "log_{2}"}
_FENCES = {"abs": ("|", "|"), "floor": (r"\lfloor ", r"\rfloor "), "ceil": (r"\lceil ", r"\rceil ")}
_RELATIONS = {"less": "<", "==": "="}
_ESCAPES = {sign: "\\" + sign for sign in "#$%&_{}"}
_ESCAPES |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def block(equations: Iterable[tuple[str, str]], parameters: Mapping[str, Estimate]) -> str:
    """An `aligned` block of left sides in LaTeX with their formulas, and then the parameters' values."""
    lines = [f"{side} &= {formula(text)}" for side, text in equations]
    lines += [f"{name(symbol)} &{_value(estimate)}" for symbol, estimate in parameters.items()]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}\n"


def formula(text: str) -> str:
    """A formula as it was written, with nothing reordered."""
    return _written(parse_formula(text, functions=None))


def name(text: str) -> str:
    """q_dot gets a dot, theta1 becomes θ₁, c_dry gets a subscript, and anything else is set as text."""
    if dotted := re.fullmatch(r"(\w{1,60})_(d?dot)", text):
        head, subscript = _split(dotted[1])
        return rf"\{dotted[2]}{{{head}}}{subscript}"
    return "".join(_split(text))


def literal(words: str) -> str:
    """Any words, as they are."""
    return rf"\text{{{''.join(map(_escaped, words))}}}"


def _split(text: str) -> tuple[str, str]:
    """A name's head, and its subscript if it has one."""
    parts = re.fullmatch(r"([A-Za-z]+)(?:(\d+)|_([A-Za-z0-9_]+))?", "".join(map(_greek, text)), re.ASCII)
    if parts is None:
        return literal(text), ""
    subscript = parts[2] or parts[3]
    return _word(parts[1]), f"_{{{','.join(map(_word, subscript.split('_')))}}}" if subscript else ""


def _greek(letter: str) -> str:
    """A Greek letter spelled out; any other as it is."""
    described = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "?")
    *kind, word = described.lower().replace("lamda", "lambda").split()
    word = word.capitalize() if "capital" in kind else word
    return word if "greek" in kind and word in _GREEK else letter


def _word(word: str) -> str:
    return f"\\{word}" if word in _GREEK else word if len(word) < 2 or word.isdigit() else rf"\mathrm{{{word}}}"


def _escaped(character: str) -> str:
    return _ESCAPES.get(character, character if character.isprintable() else " ")


def _number(value: float, digits: int = 12) -> str:
    mantissa, _, exponent = f"{value:.{digits}g}".partition("e")
    return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa


def _value(estimate: Estimate) -> str:
    if not estimate.identifiable:
        return r"\quad \text{not determined}"
    if not 0 < estimate.stderr < math.inf:
        return f"= {_number(estimate.value, 6)}"
    digits = math.floor(math.log10(max(abs(estimate.value), estimate.stderr))) - math.floor(math.log10(estimate.stderr))
    return rf"= {_number(estimate.value, min(digits + 2, 12))} \pm {_number(estimate.stderr, 2)}"


def _bracketed(text: str) -> str:
    return rf"\left({text}\right)"


def _written(item: sympy.Expr) -> str:
    if item.is_Symbol:
        return name(item.name)
    if item.is_Atom:
        return r"\pi" if item is sympy.pi else _number(float(item))
    if item.is_Add:
        first, *rest = (_bracketed(_written(term)) if term.is_Add else _written(term) for term in item.args)
        return first + "".join(f" - {term[1:]}" if term[0] == "-" else f" + {term}" for term in rest)
    if item.is_Mul:
        return _product(item)
    if item.is_Pow:
        plain = item.base.is_Symbol or item.base is sympy.pi or (item.base.is_Integer and 0 <= item.base < 10**12)
        plain = plain or item.base.func.__name__.endswith(SUBSCRIPT)
        return f"{_written(item.base) if plain else _bracketed(_written(item.base))}^{{{_written(item.exp)}}}"
    function, arguments = item.func.__name__, [_written(argument) for argument in item.args]
    if function == "sqrt":
        return rf"\sqrt{{{arguments[0]}}}"
    if function in _RELATIONS:
        return rf"\left[{arguments[0]} {_RELATIONS[function]} {arguments[1]}\right]"
    if function.endswith(SUBSCRIPT):
        return f"{{{name(function.removesuffix(SUBSCRIPT))}}}_{{{','.join(arguments)}}}"
    if function == "sum" and len(arguments) > 1:
        ranges = ", ".join(text.removeprefix(r"\left[").removesuffix(r"\right]") for text in arguments[:-1])
        return rf"\sum_{{{ranges}}} {_joined([item.args[-1]], False)}"
    if function in _FENCES:
        return rf"\left{_FENCES[function][0]}{arguments[0]}\right{_FENCES[function][1]}"
    head = f"\\{_COMMANDS[function]}" if function in _COMMANDS else rf"\operatorname{{{function}}}"
    return (head if function in FUNCTIONS else name(function)) + _bracketed(", ".join(arguments))


def _product(item: sympy.Expr) -> str:
    above: list[sympy.Expr] = []
    negative, below, waiting = False, [], list(item.args)
    while waiting:
        factor = waiting.pop(0)
        if factor.is_Mul:
            waiting[:0] = factor.args
        elif factor.is_Pow and factor.exp == -1:
            below.append(factor.base)
        elif factor.is_Number and factor < 0:
            negative, above = not negative, above + [-factor] * (factor != -1)
        else:
            above.append(factor)
    text = rf"\frac{{{_joined(above, True)}}}{{{_joined(below, True)}}}" if below else _joined(above, False)
    return "-" * negative + text


def _joined(factors: list[sympy.Expr], fenced: bool) -> str:
    """Factors side by side. A lone one that is `fenced` by a fraction needs no brackets."""
    text = ""
    for factor in factors:
        written = _written(factor)
        if (factor.is_Add or written[0] == "-") and not (fenced and len(factors) == 1):
            written = _bracketed(written)
        text += ((r" \cdot " if written[0].isdigit() else r"\, ") if text else "") + written
    return text or "1"
