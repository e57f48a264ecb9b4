"""Units as people write them. pint has their sizes; this file says which of its names a spelling may mean."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

import numpy as np

from krl_dynamics.base.errors import DataError

_SI = ("s", "rad", "m", "kg", "N", "V", "A", "W", "J", "Pa", "Hz", "K", "m^3", "m/s", "rad/s")
# pint finds a unit in nearly any short word: "fl" is a femtolitre, "t" a tonne and "PV" a petavolt. So only these
# of its names count. The first are converted to SI, and the second are known but left as they are.
_CONVERTED = re.compile(
    r"(femto|pico|nano|micro|milli)?second|minute|hour|day|week|year|(micro|milli)?radian|degree|grade|turn"
    r"|arc(minute|second)|(pico|nano|micro|milli|centi|deci|kilo|mega)?meter|micron|angstrom|inch|foot|yard|mile"
    r"|(nano|micro|milli|centi|deci|hecto|kilo|mega)?liter|cubic_centimeter|(mile|kilometer)_per_hour|knot"
    r"|(meter|revolutions)_per_(second|minute)|hectopascal|decanewton|force_(pound|ounce|kilogram)|kip|dyne"
    r"|(pico|nano|micro|milli|kilo|mega|giga|tera)?(newton|volt|ampere|watt|joule|pascal|hertz|watt_hour|electron_volt)"
    r"|(milli|deci|kilo|mega)?(bar|torr|calorie)|(pound_force|kip)_per_square_inch|standard_atmosphere"
    r"|((milli|centi)meter|inch)_(Hg|H2O)|british_thermal_unit|kilogram|kelvin"
)
_KEPT = re.compile(
    r"(pico|nano|micro|milli|kilo|mega)?(gram|mole|molar|ohm|farad|henry|tesla|siemens|coulomb|ampere_hour|kelvin"
    r"|volt_ampere|lux|lumen|becquerel|sievert)|degree_(Celsius|Fahrenheit)|pound|ounce|gallon|horsepower|month|ppm"
    r"|percent|centipoise"
)
_LABELS = {"1", "-", "count", "counts", "ticks", "px", "pixels", "a.u.", "raw", "db", "ph"}  # Of no known size.
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "s": "sekunden secondes segundos",
        "ms": "millis millisekunden millisecondes milisegundos",
        "us": "micros",
        "deg": "° grad degrés grados graus gradi graden",
        "turn": "rev revs",
        "rpm": "r/min u/min tr/min",
        "deg/s": "dps",
        "km/h": "kmh kmph",
        "L/min": "lpm",
        "cm": "zentimeter",
        "kN": "kn",
        "A": "a",
    }.items()
    for spelling in spellings.split()
}
_RESPELLINGS = [
    (r"\*\*", "^"),
    (r"\s+(?=\^|-?\d)|[()]", ""),
    (r"(?i)(?:°|\bdeg(?:rees?|s)?\.?)[ _]?(?:K|kelvin)\b", "K"),
    (r"(?i)(?:°|\bdeg(?:rees?|s)?\.?|\bo)[ _]?(?:C|celsius|centigrade)\b", "degC"),
    (r"(?i)(?:°|\bdeg(?:rees?|s)?\.?)[ _]?(?:F|fahrenheit)\b", "degF"),
    (r"(?i)(?:°|\bdeg(?:rees?|s)?)[ .][NSEW]$", "?"),  # A latitude is no product of degrees and newtons.
    (r"^[KM] [NVAWJ]$", "?"),  # Nor is a prefix that was set apart a kelvin or a metre.
    (r"\b([μumkM]?N)([mc]?m)?(s?)(?![^\W\d])", r"\1 \2 \3"),  # Nm, Ns and Nms are products.
    (r"(?<![^/])([ckm]?m|rad|deg|°|m?[Ll]|[mk]?[VAWJK])(s|min|h)(?=\^?-\d)", r"\1 \2"),  # In ms^-1 the m is a metre.
    (r" per ", "/"),
]
_SCALE = re.compile(r"[x×*]?\s*(?:10\^\(?|10(?=-)|1[eE])([-+]?\d\d?)\)?\s*(?=[^\W\d]|°)")
_FACTOR = re.compile(r"(\w*H2O|[^\d^+-]+)\^?(-?\d)?")
_LONGEST = 40  # Characters.


@dataclass(frozen=True)
class Unit:
    """A unit as it was written, and what one of it is in SI. One that is not converted is its own `si`."""

    text: str
    si: str
    size: float = 1.0
    doubt: str = ""  # Why a column with this unit is used as it is written.


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> Unit | None:
    """The unit that `text` spells, such as "deg/s", "cm s^-2" or "N·mm"; None if it is not known."""
    plain = _plain(text)
    if plain.lower() in (*_LABELS, "%", "g", "°c", "°f", "degc", "degf"):
        return Unit(text, plain)
    if not (parsed := _factors(plain)):
        return None
    size, factors = parsed
    grams = re.match(r"(?i)grams?\b", plain)  # A bare g is as often an acceleration, so only the word is converted.
    if not all(name in _SI or _CONVERTED.fullmatch(name) or (grams and name == "gram") for name, _ in factors):
        temperature = len(factors) == 1 and factors[0][0].startswith("degree_")
        return Unit(text, plain, doubt="" if temperature else f"{text} is not converted")
    powers: dict[str, int] = {}
    for name, power in factors:
        si, each = (name, 1.0) if name in _SI else _in_si(name)
        powers[si], size = powers.get(si, 0) + power, size * each**power
    above = "*".join(_raised(si, power) for si, power in powers.items() if power > 0)
    return Unit(text, "/".join([above or "1", *(_raised(si, -p) for si, p in powers.items() if p < 0)]), size)


def in_base_units(text: str) -> tuple[dict[str, int], float, float] | None:
    """The powers of pint's base units, and the factor and offset that take a value to them; None if it is not known."""
    if not (parsed := _factors(_plain(text))):
        return None
    units = "*".join(f"{name}**{power}" for name, power in parsed[1])
    zero, one = (_registry().Quantity(Decimal(x), _registry().parse_units(units)).to_base_units() for x in (0, 1))
    return {name: int(power) for name, power in one.unit_items()}, parsed[0] * float(one.m - zero.m), float(zero.m)


def convert(values: Any, source: str, target: str) -> np.ndarray:
    """Values in one unit as values in another."""
    values = np.asarray(values, float)
    if source == target:
        return values
    old, new = in_base_units(source), in_base_units(target)
    if not old or not new or old[0] != new[0]:
        raise DataError(f"Cannot convert {source or 'no unit'} to {target or 'no unit'}. Give values of the same kind.")
    return (values * old[1] + (old[2] - new[2])) / new[1]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text.replace("º", "°").replace("˚", "°")).replace("−", "-").strip()


def _factors(text: str) -> tuple[float, list[tuple[str, int]]] | None:
    """A power of ten, and pint's name and the power of each factor. All that follows a slash divides."""
    if len(text) > _LONGEST or text.lower() in _LABELS or re.fullmatch(r"[a-zA-Z]\d|[CFT]", text):
        return None  # m1 and A2 name a mass and a pin, and those letters are quantities more often than units.
    scale = _SCALE.match(text)
    text = text[scale.end() :] if scale else text
    text = _SPELLINGS.get(text.lower(), text)
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    factors = []
    for i, part in enumerate(text.split("/")):
        for word in [] if part.strip() == "1" else re.split(r"[\s*·⋅.]+|-(?=\D)", part.strip()):
            match = _FACTOR.fullmatch(word)
            # In kg ms^-1 there is no telling a millisecond from metres per second.
            if not match or re.match(r"ms\^?-", word) or not (name := _name(match[1], text.isupper() and text != "M")):
                return None
            factors.append((name, int(match[2] or 1) * (-1 if i else 1)))
    return (10.0 ** int(scale[1]) if scale else 1.0, factors) if factors else None


def _name(word: str, capitals: bool) -> str | None:
    """pint's name for a word. Case counts, except where it was plainly lost and cannot turn mega into milli."""
    word = _SPELLINGS.get(word.lower(), word)
    if word in _SI:
        return word
    if (exact := _names(word, True)) and not (capitals and word in ("MM", "MS", "KM", "M", "S", "H")):
        return exact[0]
    if re.fullmatch(r"(?i:m(n|w|wh|j|pa|hz|ev|ohms?)|[fpn].|[kdg])|Ms", word):
        return None
    return next(filter(_CONVERTED.fullmatch if len(word) < 3 else None, _names(word.lower(), False)), None)


def _names(word: str, case_sensitive: bool) -> list[str]:
    names = (prefix + unit for prefix, unit, _ in _registry().parse_unit_name(word, case_sensitive))
    return [name for name in names if _CONVERTED.fullmatch(name) or _KEPT.fullmatch(name)]


@cache
def _in_si(name: str) -> tuple[str, float]:
    one = _registry().Quantity(Decimal(1), name).to_base_units()
    return next(si for si in _SI if _registry().get_base_units(si)[1] == one.units), float(one.m)


def _raised(si: str, power: int) -> str:
    return si if power == 1 else f"{si}^{power}" if si.isalpha() else f"({si})^{power}"


@cache
def _registry() -> Any:
    import pint  # It takes a third of a second, which a file in SI units need not wait for.

    return pint.UnitRegistry(non_int_type=Decimal)  # So that a litre is 0.001 to the last bit.
