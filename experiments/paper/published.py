"""The figures of the paper's Table 1. None marks a cell that the paper leaves empty."""

_PROBLEMS = ("Weather", "Radi", "Pend", "Spring", "Loan", "Routing")
_ROWS = {
    "DOM": (102.48, 3.1, 1.1, 0.47, 0.51, 0.64),
    "Ridge": (368.56, 3.99, 0.72, 0.38, None, None),
    "XGBoost": (464.73, 3.79, 1.84, 0.71, 0.54, 0.09),
    "LR": (None, None, None, None, 0.54, 0.22),
    "NN": (746.19, 2.93, 0.57, 0.39, 0.55, 0.22),
    "ResNet": (720.82, 3.52, 0.66, 0.67, 0.54, 0.22),
    "LfD": (833.84, 2.82, 0.53, 0.39, 0.55, 0.21),
    "N+D": (975.69, 2.96, 0.82, 0.4, 0.51, None),
    "D+N": (113.07, 2.91, 0.86, 0.53, 0.55, 0.64),
    "RF-D": (104.36, 2.45, 0.56, 0.4, 0.55, 0.53),
    "D-Cons": (735.48, 2.63, 0.64, 0.38, 0.51, 0.22),
    "KRL": (100.48, 2.23, 0.47, 0.35, 0.57, 0.76),
}
PUBLISHED = {method: dict(zip(_PROBLEMS, row, strict=True)) for method, row in _ROWS.items()}
