"""Names and departures mean the same in files as in Python."""

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl

CROSSING = pd.DataFrame({"u": "west", "v": "east", "length": [900, 1200]}, index=["bridge", "tunnel"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "names", [["007", "7", "02130"], ["1.10", "1.1", "2"], ["2D3", "2000", "1E3"], ["1A", "2A", "3A"]]
)
def test_names_that_look_like_numbers_stay_apart_and_as_written(run_krl, folder, names):
    a, b, c = names
    (folder / "edges.csv").write_text(f"edge,u,v,length\n{a},{a},{b},1\n{b},{b},{c},1\n{c},{a},{c},5\n")
    (folder / "trips.csv").write_text(f"trip,path\n{a},{c}\n{b},{a}\n")
    (folder / "pairs.csv").write_text(f"order,origin,destination\n3.10,{a},{c}\n")
    result = run_krl("route", "edges.csv", "trips.csv", "--predict", "pairs.csv", "--residual", "none", "--folds", "0")
    assert result.code == 0 and "2 routes" in result.out
    assert pd.read_csv("routes/predictions.csv", dtype=str).iloc[0].tolist()[:4] == ["3.10", a, c, f"{a} {b}"]


@pytest.fixture(scope="module")
def router():
    hours = np.random.default_rng(0).uniform(0, 24, 300)
    return krl.KRLRouter(CROSSING).fit([["tunnel" if 7 < hour < 10 else "bridge"] for hour in hours], departures=hours)


@pytest.mark.parametrize(
    "departures",
    [
        ["2024-06-04T08:30:00+09:00", "2024-06-04T17:30:00+09:00"],
        ["2024-06-04T08:30:00-05:00", "2024-01-04T14:30:00+06:00"],
        ["2024-06-04T08:30:00Z", "2024-06-04T14:30:00+05:30"],
        ["202406040830", "202406041430"],
        ["08:30:00", "14:30:00"],
    ],
)
def test_a_departure_is_read_on_its_own_clock_everywhere(router, run_krl, departures):
    assert router.predict(["west"] * 2, ["east"] * 2, departures) == [["tunnel"], ["bridge"]]
    krl.save(router, "model.krl")
    pairs = pd.DataFrame({"origin": "west", "destination": "east", "departure": departures})
    pairs.to_csv("pairs.csv", index=False)
    pairs.to_parquet("pairs.parquet")
    for kind in ("csv", "parquet"):
        assert run_krl("route", "model.krl", "--predict", f"pairs.{kind}", "--out", kind).code == 0
        found = pd.read_csv(f"{kind}/predictions.csv", dtype=str)
        assert found["predicted route"].tolist() == ["tunnel", "bridge"] and found["departure"].tolist() == departures
