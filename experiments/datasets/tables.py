"""Tables of measurements, with the splits over which scores are averaged."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from experiments.datasets.files import fetch

HALF_LIVES = {"131I": 8.02, "134Cs": 754.3, "137Cs": 11_000.0}  # [days]
NIST = ("BoxBOD", "Chwirut2", "DanWood", "Kirby2", "Misra1a", "Roszman1")

_LOAN_COLUMNS = [
    *("disbursed_amount", "asset_cost", "ltv", "age", "Employment.Type", "DaysSincedisbursal", "PERFORM_CNS.SCORE"),
    *("PERFORM_CNS.SCORE.DESCRIPTION", "PRI.NO.OF.ACCTS", "PRI.ACTIVE.ACCTS", "PRI.OVERDUE.ACCTS"),
    *("PRI.CURRENT.BALANCE", "PRI.SANCTIONED.AMOUNT", "PRI.DISBURSED.AMOUNT", "PRIMARY.INSTAL.AMT", "SEC.INSTAL.AMT"),
    *("NEW.ACCTS.IN.LAST.SIX.MONTHS", "DELINQUENT.ACCTS.IN.LAST.SIX.MONTHS", "NO.OF_INQUIRIES"),
]


@dataclass(frozen=True, eq=False)
class Table:
    """Features, targets, and the positions of the training and test rows of each split."""

    x: pd.DataFrame
    y: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]

    def split(self, index: int) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
        """The training features and targets, then the test ones."""
        train, test = self.splits[index]
        return self.x.iloc[train], self.y[train], self.x.iloc[test], self.y[test]


@dataclass(frozen=True, eq=False)
class Certified:
    """One of NIST's Statistical Reference Datasets for nonlinear regression."""

    x: pd.DataFrame
    y: np.ndarray
    formula: str
    starts: tuple[dict[str, float], dict[str, float]]
    values: dict[str, float]
    stderrs: dict[str, float]


def permuted(rows: int, train: int, seeds: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each seed from 0, the first `train` rows of a permutation and the rest."""
    orders = (np.random.default_rng(seed).permutation(rows) for seed in range(seeds))
    return [(order[:train], order[train:]) for order in orders]


def weather() -> Table:
    """Sodium in soil profiles (Wen et al., 2022), in five folds.

    Beside `depth` and `age` come the profile's `location` and `published`, the output of the formula with the
    publishers' parameters. Those seem fitted on whole profiles, so that column has seen the test rows.
    """
    table = pd.read_csv(fetch("weather/all_data.csv")).rename(columns={"y": "published"})
    folds = list(KFold(5, shuffle=True, random_state=0).split(table))
    return Table(table[["depth", "age", "location", "published"]], table["concentration"].to_numpy(float), folds)


def weather_profiles() -> pd.DataFrame:
    """The publishers' parameters `c0`, `gk` and `cx0` for each `location`."""
    return pd.read_csv(fetch("weather/all_data.csv")).groupby("location")[["c0", "gk", "cx0"]].first()


def radi() -> Table:
    """Seawater at Fukushima's point T-1 (TEPCO): ln(C / first sample) by `days` since 2011-03-11 and `nuclide`.

    The earliest 80% of the rows train.
    """
    sheet = pd.read_excel(fetch("radi/close1F_water.xlsx"), sheet_name="T-1", header=1, engine="calamine")
    dates = pd.to_datetime(sheet["Sampling date"], errors="coerce", format="ISO8601")
    days = (dates - pd.Timestamp("2011-03-11")).dt.days
    parts = []
    for nuclide in HALF_LIVES:
        level = pd.to_numeric(sheet[f"{nuclide} radioactivity concentration (Bq/L)"], errors="coerce")
        part = pd.DataFrame({"days": days, "nuclide": nuclide, "level": level}).dropna()
        parts.append(part.assign(level=np.log(part["level"] / part["level"].iloc[0])))
    table = pd.concat(parts).sort_values("days", kind="stable").reset_index(drop=True)
    train, test = np.split(np.arange(len(table)), [int(0.8 * len(table))])
    return Table(table[["days", "nuclide"]], table["level"].to_numpy(), [(train, test)])


def loan(seeds: int = 3) -> Table:
    """Vehicle loans (L&T Financial Services), with as many defaults as repayments; 3,000 rows train."""
    table = pd.read_csv(fetch("loan/train.csv")).iloc[2750:]  # The rows before these are sorted by label.
    failed = table["loan_default"].to_numpy()
    repaid = np.random.default_rng(0).permutation(np.flatnonzero(failed == 0))[: failed.sum()]
    kept = np.sort(np.concatenate([np.flatnonzero(failed), repaid]))
    return Table(table[_LOAN_COLUMNS].iloc[kept].reset_index(drop=True), failed[kept], permuted(len(kept), 3000, seeds))


def nuclear_masses(train: int = 200, seeds: int = 5) -> Table:
    """Measured binding energies [MeV] by `N` and `Z`, both at least 8 (AME 2020). 80% of the rows is 1,965."""
    lines = fetch("nuclear_masses/mass_1.mas20.txt").read_text(encoding="ascii").splitlines()
    # An estimate has "#" in place of its decimal point.
    fields = [(line[4:9], line[9:14], line[54:67]) for line in lines if re.fullmatch(r" *\d+\.\d+ *", line[54:67])]
    table = pd.DataFrame(np.array(fields, dtype=float), columns=["N", "Z", "keV"]).query("N >= 8 and Z >= 8")
    energy = (table["keV"] * (table["N"] + table["Z"]) / 1000).to_numpy()
    return Table(table[["N", "Z"]].reset_index(drop=True), energy, permuted(len(table), train, seeds))


def nist(name: str) -> Certified:
    """The problem of that name in `NIST`. Its formula is in the column `x`."""
    path = fetch(f"nist/{name}.dat")
    text = path.read_text(encoding="ascii")
    formula = re.search(r"^ +y += (.*?)\+ +e$", text, re.MULTILINE | re.DOTALL)[1]
    rows = {key: [float(word) for word in rest.split()] for key, rest in re.findall(r"(?m)^ +(b\d) = (.*)", text)}
    first, second, values, stderrs = ({key: row[column] for key, row in rows.items()} for column in range(4))
    y, x = np.loadtxt(path, skiprows=60, unpack=True)
    formula = " ".join(formula.translate(str.maketrans("[]", "()")).split())
    return Certified(pd.DataFrame({"x": x}), y, formula, (first, second), values, stderrs)
