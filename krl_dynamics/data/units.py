"""Units as headers spell them, and their size in SI."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

# An SI unit, then each size in it and the spellings of that size.
_SIZES: dict[str, dict[float, str]] = {
    "s": {
        1: "s sec secs second seconds sekunden secondes segundos",
        1e-3: "ms msec msecs millis millisecond milliseconds millisekunden millisecondes milisegundos",
        1e-6: "us μs usec μsec micros microsecond microseconds",
        1e-9: "ns nsec nanosecond nanoseconds",
        60: "min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    },
    "rad": {
        1: "rad rads radian radians",
        1e-3: "mrad",
        math.pi / 180: "deg degs degree degrees ° ˚ grad degrés grados graus gradi graden",
        math.tau: "rev revs turn turns revolution revolutions",
    },
    "rad/s": {math.tau / 60: "rpm r/min", math.tau: "rps", math.pi / 180: "dps"},
    "m": {
        1: "m meter meters metre metres",
        1e-2: "cm centimeter centimeters centimetre centimetres zentimeter",
        1e-3: "mm millimeter millimeters millimetre millimetres",
        1e-6: "um μm micron microns",
        1e-9: "nm",
        1e3: "km",
        0.0254: "in inch inches",
        0.3048: "ft foot feet",
    },
    "m/s": {1 / 3.6: "kph kmh", 0.44704: "mph"},
    "m^3": {1e-3: "L l liter liters litre litres", 1e-6: "mL ml"},
    "kg": {1: "kg", 1e-3: "gram grams"},  # A bare g is as often an acceleration, so it is left alone.
    "N": {1: "N newton newtons", 1e-3: "mN", 1e3: "kN", 4.4482216152605: "lbf"},
    "N*m": {1: "Nm", 1e-3: "mNm Nmm", 1e-2: "Ncm", 1e3: "kNm"},
    "V": {1: "V volt volts", 1e-3: "mV", 1e-6: "uV μV", 1e3: "kV"},
    "A": {1: "A amp amps ampere amperes", 1e-3: "mA", 1e-6: "uA μA"},
    "W": {1: "W watt watts", 1e-3: "mW", 1e3: "kW"},
    "J": {1: "J joule joules", 1e-3: "mJ", 1e3: "kJ"},
    "Pa": {1: "Pa", 1e2: "hPa mbar", 1e3: "kPa", 1e5: "bar", 1e6: "MPa", 6894.757293168: "psi"},
    "Hz": {1: "Hz", 1e3: "kHz"},
    "K": {1: "K kelvin"},
}
_SPELLINGS = {
    word: (si, size) for si, sizes in _SIZES.items() for size, words in sizes.items() for word in words.split()
}
# Case tells a newton metre from a nanometre and mega from milli, so those keep theirs.
_ANY_CASE = {word.lower(): unit for word, unit in _SPELLINGS.items() if word.lower() not in ("nm", "mw", "mj", "mpa")}
# Units that are recognised as such, and left as they are.
_KEPT = {"1", "-", "%", "g", "°c", "°f", "degc", "degf", "count", "counts", "ticks", "px", "pixels", "a.u.", "raw"}
# After an underscore these are more often a subscript or a word: v_m, flow_in, t_min, theta_d.
_NOT_SUFFIXES = {"in", "min", "day", "hour", "minute", "second", "turn", "rev", "bar", "psi", "amp", "us", "ns"}
_NOT_SUFFIXES |= {"foot", "grad", "meter"}
# A column may be named by one of these alone.
_WHOLE_NAMES = {"rpm", "deg", "degrees", "rad", "radians", "cm", "mm"}
_WHOLE_NAMES |= {"ms", "millis", "micros", "milliseconds", "seconds"}

_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|(?<= )(?:\{[^{}]*\}|<[^<>]*>)")
_SCALE = re.compile(r"[x×*]?\s*(?:10\^\(?|10(?=-)|1[eE])([-+]?\d\d?)\)?\s*(?=[^\W\d]|°)")
_TOLERANCE = re.compile(r"(?:±|\+/?-)\s*[\d.,]+\s*")
_LATEX = {r"\^\{?\\circ\}?|\\degree": "°", r"\\mu ?": "μ", r"\\(?:mathrm|text|rm)\b|[${}]": ""}
_FACTOR = re.compile(r"([^\d^+-]+)\^?(-?\d)?")


@dataclass(frozen=True)
class Unit:
    """A unit as it was written, and what one of it is in SI."""

    text: str
    si: str
    size: float = 1.0


def parse_unit(text: str) -> Unit | None:
    """The unit that `text` spells, such as "deg/s", "cm s^-2" or "N·mm"; None if it is not known."""
    plain = unicodedata.normalize("NFKC", text.replace("º", "°").replace("˚", "°")).replace("−", "-").strip()
    if plain.lower() in _KEPT:
        return Unit(text, plain)
    if scale := _SCALE.match(plain):
        unit = parse_unit(plain[scale.end() :]) if len(plain) <= 40 else None
        return unit and Unit(text, unit.si, unit.size * 10.0 ** int(scale[1]))
    if whole := _lookup(plain):
        return Unit(text, *whole)
    if len(plain) > 40 or re.fullmatch(r"[a-zA-Z]\d", plain):  # m1 and A2 name a mass and a pin.
        return None
    plain = re.sub(r"^ms\^?-", "m s-", plain.replace("**", "^"))  # In ms^-1 the m is a metre.
    powers: dict[str, int] = {}
    size = 1.0
    for i, part in enumerate(plain.split("/")):
        for word in [] if part.strip() == "1" else re.split(r"[\s*·⋅.]+|-(?=\D)", part.strip()):
            match = _FACTOR.fullmatch(word)
            if not match or not (base := _lookup(match[1])):
                return None
            power = int(match[2] or 1) * (-1 if i else 1)
            powers[base[0]] = powers.get(base[0], 0) + power
            size *= base[1] ** power
    above = "*".join(_raised(si, power) for si, power in powers.items() if power > 0)
    return Unit(text, "/".join([above or "1", *(_raised(si, -p) for si, p in powers.items() if p < 0)]), size)


@lru_cache(maxsize=4096)
def split_header(header: str) -> tuple[str, Unit | None]:
    """A column's name without its unit, and that unit: "t (ms)", "t [ms]", "t/ms", "t_ms" or "t in ms"."""
    text = header.translate(str.maketrans("（）［］", "()[]"))
    for match in reversed(list(_BRACKETS.finditer(text))):
        inside = _TOLERANCE.sub("", without_latex(match[0][1:-1])).strip(" ,").removeprefix("in ")
        name = " ".join(f"{text[: match.start()]} {text[match.end() :]}".split()) or header
        if inside != "1" and (unit := _unit_of(name, inside)):
            return name, unit
    if len(text) > 200:
        return header, None
    for match in re.finditer(r"\s+in\s+|\s*[/,]\s*|[_\s]+|(?<=[a-z])(?=[A-Z][a-z]+$)", text):
        name, rest = text[: match.start()], text[match.end() :]
        timed = name.lower() in ("t", "time", "timestamp", "elapsed")
        unit = _unit_of(name, re.sub(r"_(?:per_)?(?=(?:s|sec|min|h)\d?$)", "/", "m/s2" if rest == "ms2" else rest))
        if not name or not unit or rest.lower() in _KEPT or re.fullmatch(r"(?!ms2)\w*[^\W_s]\d", rest):
            continue
        doubtful = (len(rest) == 1 and rest != "°") or rest.lower() in _NOT_SUFFIXES or unit.size == 1e-9
        mark = match[0].strip()
        if not doubtful or mark == "in" or (timed and unit.si == "s") or (mark in ("/", ",") and unit.size == 1):
            return name, unit
    unit = parse_unit(text) if text.lower() in _WHOLE_NAMES else None
    return header, unit


def without_latex(text: str) -> str:
    """Text as it reads, such as "theta" for LaTeX's name of that letter."""
    if "$" not in text and "\\" not in text:
        return text
    for pattern, replacement in _LATEX.items():
        text = re.sub(pattern, replacement, text)
    return text.replace("\\", "")


def _unit_of(name: str, text: str) -> Unit | None:
    """A unit as its column's name colours it: a torque in nm is in newton metres, and a temperature is no angle."""
    if text.lower() == "nm" and re.search(r"torq|tau|moment", name.lower()):
        return Unit(text, "N*m")
    unit = parse_unit(text)
    return Unit(text, text) if unit and unit.si == "rad" and re.search(r"temp", name.lower()) else unit


def _lookup(word: str) -> tuple[str, float] | None:
    return _SPELLINGS.get(word) or _ANY_CASE.get(word.lower())


def _raised(si: str, power: int) -> str:
    return si if power == 1 else f"{si}^{power}" if si.isalpha() else f"({si})^{power}"
