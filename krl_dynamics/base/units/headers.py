"""Where a header has its unit, and whether the column's name bears that unit out."""

import re
import unicodedata
from dataclasses import replace
from functools import lru_cache

from krl_dynamics.base.units.sizes import Unit, parse_unit

# These are also words or labels, as in "flow (in)", "temp (min)", "motor (L)" and F(d). They are converted only
# where the name is of their kind, and so is a unit after a number, as in "moisture 10 cm".
_ALSO_WORDS = re.compile(r"(?i:ms|min|hr?|d|day|week|year|second|in|foot|l|m|pm|k[nt]|cal)|MV|nm")
_KINDS = {
    "s": r"(?i)^d?t(\b|_)|^tau|time|zeit|duration|period|delay|elapsed|interval|^age",
    "m": r"^[xyzqsdhlrXYZDHL]\d?(\b|_)|(?i:(\b|_)(pos|len|dis[pt]|height|depth|width|level|travel|stroke|exten|elong"
    r"|defl|diam|radius|thick|gap|size|rain|alt|range|stretch|wavel|lambda|λ))",
    "m^3": r"(?i)^[vy]\d?(\b|_)|vol|capac|tank|fuel|water|liquid|level",
    "m/s": r"(?i)speed|vel|wind",
    "N": r"(?i)^f\d?$|force|thrust|load",
    "V": r"(?i)^[uv]|volt|bat",
    "A": r"(?i)^i|curr|bat",
    "J": r"(?i)energ|heat|work",
    "Pa": r"(?i)press|stress",
}
# Without brackets, only these are taken for units. Others are subscripts or words: v_m, flow_in, theta_d, wheel_fl.
_SUFFIX = re.compile(
    r"(?i)(?!(grade?|second)$)([μµumck]m|[μµm]s|[μµumk][vanwj]|g[wj]|[mk]?nc?m+|ml|[hkmg]?(pa|hz|wh)|kg|ft|°|lbf|mbar"
    r"|rp[ms]|[kmd]p[hs]|kmp?h|hrs?|[μµum]?se[ckg]\w*|(min|minute|hour|day|week|year|meter|metre|amp|rev|turn)s"
    r"|m?(deg|rad|revol|mill?i|micro|nano|[cz]enti|kilo|inch|feet|volt|ampere|watt|newton|joule|lit|gra)\w*)"
)
_WEAK_SUFFIX = re.compile(r"us|[np]s|[dn]m|psi|bar")  # Units only where the name is of their kind.
_WHOLE_NAMES = re.compile(r"(?i)rpm|deg|degrees|rad|radians|[cm]m|ms|millis|micros|(milli)?seconds")

_BRACKETS = re.compile(r"\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\]|(?<= )(?:\{[^{}]*\}|<[^<>]*>)")
_TOLERANCE = re.compile(r"(?:±|\+/?-)\s*[\d.,]+\s*")
_LATEX = {r"\^\{?\\circ\}?|\\degree": "°", r"\\mu ?": "μ", r"\\(?:mathrm|text|rm)\b|[${}]": ""}


@lru_cache(maxsize=4096)
def split_header(header: str) -> tuple[str, Unit | None]:
    """A column's name without its unit, and that unit: "t (ms)", "t [ms]", "t/ms", "t_ms" or "t in ms"."""
    if len(header) > 200:
        return header, None
    text = header.translate(str.maketrans("（）［］", "()[]"))
    for match in reversed(list(_BRACKETS.finditer(text))):
        inside = _TOLERANCE.sub("", _without_latex(match[0][1:-1])).strip(" ,").removeprefix("in ")
        name = " ".join(f"{text[: match.start()]} {text[match.end() :]}".split()) or header
        if not inside.isdecimal() and (unit := _unit_of(name, inside)):
            return name, unit
    for match in re.finditer(r"\s+in\s+|\s*[/,]\s*|[_\s]+|(?<=[a-z])(?=[A-Z][a-z]+$)", text):
        if match.start() and (unit := _suffix(text[: match.start()], match[0].strip(), text[match.end() :])):
            return text[: match.start()], unit
    return header, parse_unit(text) if _WHOLE_NAMES.fullmatch(text) else None


def folded(name: str) -> str:
    """A name without the differences that do not count: case, spacing and the width of characters."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def plain_name(header: str) -> str:
    """A column's name without its unit, a closing remark in brackets, or LaTeX's marks."""
    return re.sub(r" (\([^()]*\)|\[[^\[\]]*\])$", "", _without_latex(split_header(header)[0]))


def remark(header: str) -> str:
    """What a header has in its last brackets, unless that ends in a number, as the label of a run does."""
    found = [match[1:-1].strip() for match in _BRACKETS.findall(header[:200])]
    return found[-1] if found and not re.search(r"(^|(?<!\s[x×*/])[\s#])\d*$", found[-1]) else ""


def _without_latex(text: str) -> str:
    """Text as it reads, such as "theta" for LaTeX's name of that letter."""
    if "$" not in text and "\\" not in text:
        return text
    for pattern, replacement in _LATEX.items():
        text = re.sub(pattern, replacement, text)
    return text.replace("\\", "")


def _suffix(name: str, mark: str, rest: str) -> Unit | None:
    rest = "m/s2" if rest == "ms2" else re.sub(r"_(?:per_)?(?=(?:s|sec|min|h)\d?$)", "/", rest)
    last = re.split(r"[\s_]", name)[-1]
    # The end of a longer unit, as in mg/mL, counts_per_mm or "(kg ms-1)", and a sensor's number, as in q_deg2.
    if last == "per" or re.fullmatch(r"[μµumn]g|m?mol", last) or re.search(r"[(\[][^)\]]*$", name):
        return None
    if (mark == "/" and len(last) > 1 and parse_unit(last)) or re.fullmatch(r"\w*[^\W_s]\d", rest):
        return None
    timed = name.lower() in ("t", "time", "timestamp", "elapsed")
    lead = re.split(r"[/^\s·*-]", rest)[0]
    plain = _SUFFIX.fullmatch(lead) or mark == "in" or (lead != rest and len(lead) == 1)
    if not (plain or timed or _WEAK_SUFFIX.fullmatch(rest) or re.fullmatch("[/,][smNVAWJK]", mark + rest)):
        return None
    unit = _unit_of(name, rest, after_number=not mark and bool(re.search(r"\s[\d.]+$", name)))
    if not unit or re.fullmatch(r"(?i)deg[cf]", rest):
        return None
    if re.fullmatch(r"[umk][va]|ml|MA|ML|UV", rest):
        return _borne_out(name, unit)  # Also a moving average, a manipulated variable, a gain or ultraviolet.
    if timed and not plain:
        return unit if unit.si == "s" else None
    weak = _WEAK_SUFFIX.fullmatch(rest) and unit.si != "N*m"
    return None if weak and _borne_out(name, unit).doubt else unit


def _unit_of(name: str, text: str, after_number: bool = False) -> Unit | None:
    """A unit as its column's name colours it: a torque in nm is in newton metres, and a temperature is no angle."""
    if text.lower() == "nm" and re.search(r"torq|tau|moment", name.lower()):
        return Unit(text, "N*m")
    if not (unit := parse_unit("ms" if text == "mS" and re.search(_KINDS["s"], name) else text)):
        return None
    if unit.si.startswith("rad") and re.search(r"(?i:(?<!at)temp)|^[dΔ]?T\d?(\b|_)", name):
        return Unit(text, text, doubt=f"{text} may be a temperature")
    if re.match(r"(?i)(log\d*|l[ng])\b", name) or (name.isupper() and len(name) > 3 and text in ("MV", "MA", "ML")):
        return replace(unit, doubt=f"{text} may not be its unit")
    return _borne_out(name, unit) if after_number or _ALSO_WORDS.fullmatch(text) else unit


def _borne_out(name: str, unit: Unit) -> Unit:
    fits = unit.doubt or (unit.si in _KINDS and re.search(_KINDS[unit.si], name))
    return unit if fits else replace(unit, doubt=f"{unit.text} may not be its unit")
