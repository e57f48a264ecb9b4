"""The paper's Table 1: twelve methods on six problems, and this package's defaults beside them."""

from functools import cache, partial

import numpy as np
from scipy import stats

from experiments import markdown
from experiments.paper import formulas, methods, networks, routing
from experiments.paper.problem import Problem
from experiments.paper.published import PUBLISHED
from experiments.registry import Row

TITLE = "The paper's Table 1"

# Each column's problem under a seed. Its name up to the comma is the paper's.
COLUMNS = {
    "Weather": formulas.weather,
    "Radi": formulas.radi,
    "Loan": formulas.loan,
    "Routing": routing.porto,
    "Pend, exact": formulas.pend,
    "Pend, mis-scaled": partial(formulas.pend, formulas=["p", "-6*sin(q)"]),
    "Spring, exact": formulas.spring,
    "Spring, mis-scaled": partial(formulas.spring, formulas=["p", "-q"]),
}
SIMULATED = {"Loan": formulas.simulated_loan, "Routing": routing.simulated, "Spring, exact": formulas.spring}
HIGHER_IS_BETTER = {"Loan": "accuracy", "Routing": "F1"}
OURS = {"KRL": "KRL as in the paper", "defaults": "KRL with our defaults"}
BLIND = ("Ridge", "XGBoost", "NN", "ResNet")  # They never see the formula, so its scale is nothing to them.


def jobs(quick: bool) -> list[Row]:
    return [
        {"problem": column, "method": method}
        for column in (SIMULATED if quick else COLUMNS)
        for method in (*PUBLISHED, "defaults")
        if (method == "defaults" or _published(method, column)) and _source(method, column) == column
    ]


def run(job: Row, quick: bool) -> Row:
    problems = [_problem(job["problem"], seed, quick) for seed in range(1 if quick else 5)]
    predict = partial(methods.predict, job["method"], epochs=3 if quick else networks.EPOCHS)
    return {"scores": [problem.score(predict(problem, seed)) for seed, problem in enumerate(problems)]}


def render(rows: list[Row]) -> str:
    found = {(row["problem"], row["method"]): np.array(row["scores"]) for row in rows}
    scores = {
        column: {
            name: found[key] for name in (*PUBLISHED, "defaults") if (key := (_source(name, column), name)) in found
        }
        for column in COLUMNS
        if (column, "DOM") in found
    }
    real, simulated = ({column: scores[column] for column in scores if ("," in column) == side} for side in (0, 1))
    verdicts = [_verdict(column, by_method) for column, by_method in scores.items()]
    return _TEXT.format(
        real=_table(real),
        simulated=_table(simulated),
        verdicts=markdown.table(["problem", "best other method", *OURS.values()], verdicts),
    )


@cache
def _problem(column: str, seed: int, quick: bool) -> Problem:
    return (SIMULATED if quick else COLUMNS)[column](seed)


def _published(method: str, column: str) -> float | None:
    return PUBLISHED.get(method, {}).get(column.split(",")[0])


def _source(method: str, column: str) -> str:
    return column.replace("mis-scaled", "exact") if method in BLIND else column


def _best(column: str, scores: dict[str, np.ndarray]) -> str:
    return (max if column in HIGHER_IS_BETTER else min)(scores, key=lambda method: scores[method].mean())


def _table(scores: dict[str, dict[str, np.ndarray]]) -> str:
    def cell(method: str, column: str) -> str | None:
        if method not in scores[column]:
            return None
        text, paper = markdown.spread(scores[column][method]), _published(method, column)
        return (f"**{text}**" if method == _best(column, scores[column]) else text) + (f" ({paper:g})" if paper else "")

    header = ["method", *(f"{column}: {HIGHER_IS_BETTER.get(column, 'RMSE')}" for column in scores)]
    names = (*PUBLISHED, "defaults")
    return markdown.table(
        header, [[OURS.get(name, name), *(cell(name, column) for column in scores)] for name in names]
    )


def _verdict(column: str, scores: dict[str, np.ndarray]) -> list[str]:
    rival = _best(column, {method: values for method, values in scores.items() if method not in OURS})
    cells = [column, rival]
    for method in OURS:
        gains = (scores[method] - scores[rival]) * (1 if column in HIGHER_IS_BETTER else -1)
        clear = len(gains) > 1 and abs(gains.mean()) > stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        word = "level" if not clear else "wins" if gains.mean() > 0 else "**loses**"
        cells.append(
            f"{word} ({abs(gains.mean()) / scores[rival].mean():.1%} {'ahead' if gains.mean() > 0 else 'behind'})"
        )
    return cells


_TEXT = """
The paper is Zheng et al., "Knowledge-based Residual Learning", IJCAI 2021. Each cell is our mean and standard deviation
over five seeds, then the paper's figure in brackets. The best of our column is bold. The paper does not specify its
data fully, and ours differ from them: compare the order within a column, rather than the two figures in a cell.

{real}

{simulated}

### Where KRL wins, and where it does not

{verdicts}

"Level" means that a paired t-test over the seeds cannot tell the two apart at 5%. The other method is picked on its
test score, which favours it. A seed also picks the split or the simulated data, except on Radi, whose spread is
therefore that of training alone.

### Choices that the paper leaves open

| problem | data | domain model (DOM) |
| --- | --- | --- |
| Weather | 189 rows where the paper has 178; depth and age; five folds, one for each seed | the reaction front with the publishers' parameters, which seem fitted on whole profiles: this favours every method that uses it |
| Radi | ln(C / first sample) of three nuclides at one sampling point; days and nuclide; the earliest 80% train | decay at each nuclide's known rate, from a fitted start; it leaves out dilution by the sea |
| Loan | a subset, balanced by label; 3,000 rows train and 1,074 test | logit = a + b(1 − exp(−ltv/100)), fitted; the paper does not give its utility |
| Routing | our map-matched trips through Porto's centre, from one morning; origin, destination and departure time; five folds | Dijkstra on length, as a flag for each edge |
| Pend | Greydanus et al.'s recipe: 25 swings train and 25 test, with noise of 0.1 on the states | exact: q' = 2p, p' = −3 sin q; mis-scaled: q' = p, p' = −6 sin q |
| Spring | the same | exact: q' = 2p, p' = −2q; mis-scaled: q' = p, p' = −q |

The paper's DOM errors on Pend and Spring are far above what the exact formulas give, hence the mis-scaled ones. With
this much data, most learners there end near the floor that the noise sets. Our 69 intersections of Porto leave few
alternative routes, so Dijkstra is far nearer to right than in the paper.

- **Scaling.** Every method but our defaults gets the same standardised numbers and one-hot categories, clipped to the
  training range. So on Radi, whose test days all come later, only their formula can carry a trend onward.
- **Stopping.** A fifth of the training rows is held out, and scored after each tree or each four steps of a network.
  Training stops after 30 scores with no gain, or at 300, and keeps its best. Networks have three tanh layers of 32,
  and train in single precision with Adam at 0.005.
- **Tuning.** Each method tries three settings, and the same fifth picks one: the weight penalty of a network, Ridge or
  LR; the domain model's share of the loss in LfD and D-Cons; the depth of XGBoost's trees; the leaf size in RF-D.
- **Hybrids.** LfD adds as many made-up rows as there are real ones, with the formula's inputs shuffled. D+N sees only
  DOM's output. N+D's network gives the formula its measured inputs. D-Cons pays for its squared distance from DOM.
- **KRL as in the paper** is w·(ρ + M·G), with a learned w for each output. On Routing, it and the other methods score
  every edge and take those above a half, which need not make a connected route.
- **KRL with our defaults** is `KRLRegressor`, `KRLClassifier` or `KRLRouter` given the same knowledge and columns, with
  no tuning from outside. It is a larger recipe than one network, so that row compares products rather than methods.
  The defaults were also developed with these public data sets in view, which favours them.
"""  # noqa: E501
