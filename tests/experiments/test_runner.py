import json
import re
import sys
from pathlib import Path

import pytest

import experiments
from experiments import markdown, registry
from experiments.__main__ import ROOT, main
from experiments.datasets import files
from experiments.page import results_page

TOY = """
from pathlib import Path
from experiments import markdown
from krl_dynamics.report import plots

TITLE = "Squares"
HERE = Path(__file__).parent

def jobs(quick):
    return [{"n": n} for n in range(2 if quick else 4)]

def run(job, quick):
    if (HERE / f"stop{job['n']}").exists():
        raise KeyboardInterrupt
    with open(HERE / "log", "a") as log:
        log.write(str(job["n"]))
    return {"square": job["n"] ** 2, "_curve": [0, job["n"]]}

def figures(rows):
    figure, axes = plots.figure(size=(1, 1))
    axes.plot(rows[-1]["_curve"])
    return {"squares": figure}

def render(rows):
    return markdown.table(["n", "square"], [[row["n"], row["square"]] for row in rows])
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Runs a toy experiment, and returns the jobs that really ran."""
    (tmp_path / "toy.py").write_text(TOY)
    monkeypatch.setattr(experiments, "__path__", [*experiments.__path__, str(tmp_path)])
    registry.EXPERIMENTS.append("toy")

    def run(*options):
        (tmp_path / "log").write_text("")
        main(["toy", *options], tmp_path)
        return (tmp_path / "log").read_text()

    yield run
    registry.EXPERIMENTS.remove("toy")
    sys.modules.pop("experiments.toy", None)


def test_an_interrupted_run_carries_on_and_a_finished_one_starts_afresh(toy, tmp_path):
    (tmp_path / "stop2").touch()
    with pytest.raises(SystemExit, match="carries on"):
        toy()
    assert not (tmp_path / "experiments" / "results").exists()
    (tmp_path / "stop2").unlink()
    assert (toy(), toy("--redo", "n=1"), toy()) == ("23", "1", "0123")


def test_a_summary_has_its_command_and_hardware_and_no_long_arrays(toy, tmp_path):
    toy()
    summary = json.loads((tmp_path / "experiments" / "results" / "toy.json").read_text())
    assert summary["rows"] == [{"n": n, "square": n * n} for n in range(4)]
    page = (tmp_path / "docs" / "results.md").read_text()
    assert re.search(r"## Squares.*\| 3 \| 9 \|.*`python -m experiments toy` took .* cores, Python", page, re.DOTALL)
    assert (tmp_path / "docs" / "images" / "squares.png").read_bytes().startswith(b"\x89PNG")


def test_a_quick_run_leaves_real_results_alone(toy, tmp_path):
    assert toy("--quick") == "01"
    assert not (tmp_path / "docs").exists() and not (tmp_path / "experiments" / "results").exists()
    assert toy() == "0123"


def test_a_wrong_name_or_filter_is_refused(toy, tmp_path):
    with pytest.raises(SystemExit, match="Did you mean 'toy'"):
        main(["tyo"], tmp_path)
    with pytest.raises(SystemExit, match="No job of toy matches"):
        toy("--redo", "n=9")


@pytest.mark.parametrize("name", registry.EXPERIMENTS)
def test_each_experiment_runs_quickly_without_real_data(name, tmp_path, monkeypatch):
    monkeypatch.delenv("KRL_DATA", raising=False)
    monkeypatch.setattr(files, "ORIGINS", {})
    main([name, "--quick"], tmp_path)
    docs = tmp_path / "experiments" / "runs" / "quick" / "docs"
    page = (docs / "results.md").read_text(encoding="utf-8")
    assert f"## {registry.experiment(name).TITLE}" in page and re.search(r"\| [^|]*\d", page)
    assert {Path(link) for link in re.findall(r"\]\((images/.*?)\)", page)} == {
        path.relative_to(docs) for path in docs.glob("images/*")
    }


def test_the_results_page_is_what_the_summaries_give():
    assert (ROOT / "docs" / "results.md").read_text(encoding="utf-8") == results_page(ROOT), (
        "python -m experiments page"
    )


def test_a_mean_and_its_spread_end_at_the_same_digit():
    rows = [{"kind": "a", "error": 0.1}, {"kind": "a", "error": 0.3}, {"kind": "b", "error": 1234.5}]
    assert markdown.spread(markdown.select(rows, "error", kind="a")) == "0.200 ± 0.141"
    assert markdown.spread(markdown.select(rows, "error", kind="b")) == "1234"
    assert markdown.spread(markdown.select(rows, "error", kind="c")) == "–"
