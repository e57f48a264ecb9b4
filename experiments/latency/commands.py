"""For each command, what writes its input files into a folder and gives its arguments."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import tomli_w

import krl_dynamics as krl
from experiments.latency import inputs


def _with_files(arguments: Callable[[float], str]) -> Callable[[Path, float], str]:
    def prepare(folder: Path, scale: float) -> str:
        edges, trips = inputs.roads(scale)
        (folder / "crane.toml").write_text(inputs.SYSTEM, encoding="utf-8")
        (folder / "task.toml").write_text(tomli_w.dumps({**inputs.TASK, "steps": round(200 * scale)}), encoding="utf-8")
        inputs.log(scale).to_csv(folder / "log.csv", index=False)
        inputs.fan_table(scale).to_csv(folder / "fan.csv", index=False)
        edges.to_csv(folder / "edges.csv", index_label="edge")
        paths = pd.DataFrame({"path": [" ".join(map(str, trip)) for trip in trips]})
        paths.to_csv(folder / "trips.csv", index_label="trip")
        krl.save(krl.Model(folder / "crane.toml", "force"), folder / "crane.krl")
        return f"{arguments(scale)} --force"

    return prepare


COMMANDS: dict[str, Callable[[Path, float], str]] = {
    "demo": lambda folder, scale: "",
    "fit": _with_files(lambda scale: "log.csv --system crane.toml"),
    "predict": _with_files(lambda scale: "crane.krl log.csv"),
    "systems": lambda folder, scale: "",
    "simulate": _with_files(lambda scale: f"crane.krl --duration {40 * scale} --input u=sin(t)"),
    "energy": _with_files(lambda scale: f"crane.krl --duration {40 * scale} --input u=sin(t)"),
    "explain": _with_files(lambda scale: "log.csv --system crane.toml"),
    "control": _with_files(lambda scale: "crane.krl --task task.toml --episodes 1 --no-animate"),
    "linearize": _with_files(lambda scale: f"fput:{round(10 * scale)}"),
    "table": _with_files(lambda scale: f"fan.csv --target pressure --formula {inputs.FORMULA} -p a=1"),
    "route": _with_files(lambda scale: "edges.csv trips.csv --feature kind"),
    "export": _with_files(lambda scale: f"fput:{round(10 * scale)} --dt 0.01 --out chain.fmu"),
}
