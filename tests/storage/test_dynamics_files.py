"""Dynamics models in files: the round trip, files from earlier versions, and descriptions that lie."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import krl_dynamics as krl
from krl_dynamics.base.errors import StorageError
from krl_dynamics.dynamics.residuals import STRUCTURES
from krl_dynamics.storage import container, models

FIXTURES = Path(__file__).parent / "fixtures"
POSITIVE = st.floats(1e-300, 1e300)


@given(
    system=st.sampled_from(["pendulum", "double_pendulum", "lotka_volterra"]),
    structure=st.sampled_from(list(STRUCTURES)),
    hidden=st.lists(st.integers(1, 4), max_size=2),
    name=st.text(),
    value=st.floats(0.5, 2),
    dt=st.none() | POSITIVE,
    noise=st.just(0.0) | POSITIVE,
    hold=st.sampled_from(["zero", "linear", "cubic"]),
    chosen=st.booleans(),
)
def test_a_model_comes_back_bit_for_bit(
    scrambled, tmp_path_factory, system, structure, hidden, name, value, dt, noise, hold, chosen
):
    system = krl.load_system(system).replace(name=name)
    system = system.with_values({next(iter(system.parameters)): value})
    first = system.state[0]
    sees = [first, f"tanh({first})"] if chosen else None
    model = scrambled(system, structure if system.mechanical else "free", hidden, sees=sees)
    model.hold, model.dt, model.noise, model.region = hold, dt, {first: noise}, {first: (-value, math.inf)}
    path = tmp_path_factory.getbasetemp() / "round.krl"
    krl.save(model, path)
    loaded, x = krl.load(path), np.linspace(0.1, 1, len(system.state))
    assert torch.equal(loaded(0, x), model(0, x)) and models.model_bytes(loaded) == path.read_bytes()
    for field in ("system", "structure", "hidden", "sees", "terms", "hold", "dt", "noise", "region"):
        assert getattr(loaded, field) == getattr(model, field)


# The end of a rollout, as the version that wrote each file gave it.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dynamics-v1", [0.5246696955688, -0.2585453845885]),
        ("dynamics-v1-lagrangian", [0.4201697174198, 0.5804985388858, -1.219032492344, -0.5048533917116]),
        ("dynamics-v1-rates", [0.4398119402584, 0.4569149371635]),
        ("dynamics-v1-terms", [0.5628458993903, 0.1377336335654]),
    ],
)
def test_a_file_of_version_1_still_opens_and_moves_as_it_did(name, expected):
    model = krl.load(FIXTURES / f"{name}.krl")
    u = np.linspace(0, 1, 5)[:, None][:, : len(model.system.inputs)] ** 3
    path = krl.rollout(model, [0.5] * len(expected), np.linspace(0, 0.2, 5), u, "rk4", engine="torch")
    np.testing.assert_allclose(path.x[-1], expected, rtol=1e-11)


def test_a_model_that_could_not_be_loaded_is_not_saved(scrambled, tmp_path):
    broken = scrambled("pendulum", "force")
    broken.residual.force.biases[0][0] = math.nan
    for model, message in ((broken, "not finite"), (krl.Model("spring", torch.nn.Tanh()), "your own nn.Module")):
        with pytest.raises(StorageError, match=message):
            krl.save(model, tmp_path / "model.krl")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": [4096] * 16}, "declares .* weights and holds"),
        ({"hidden": [2]}, "has the shape"),
        ({"structure": "free"}, "is missing"),
        ({"sees": ["__import__('os')"]}, "has no meaning"),
        ({"sees": {"q": 1}}, "sees must be a list"),
        ({"structure": "terms", "terms": [{"q": "__import__('os')"}]}, "has no meaning"),
        ({"system": "pendulum"}, "not a valid model"),
        ({"hold": "nearest"}, "Unknown hold"),
        ({"dt": -1}, "dt must be"),
        ({"noise": {"q": -1}}, "noise"),
        ({"region": {"q": [1]}}, "not a valid model"),
    ],
)
def test_a_description_that_lies_behind_a_valid_checksum_is_refused(tmp_path, change, message):
    _, contents = container.decode(models.model_bytes(krl.load(FIXTURES / "dynamics-v1.krl")))
    description = copy.deepcopy(contents.description) | change
    (tmp_path / "model.krl").write_bytes(container.encode("dynamics", container.Contents(description, contents.arrays)))
    with pytest.raises(StorageError, match=message):
        krl.load(tmp_path / "model.krl")
