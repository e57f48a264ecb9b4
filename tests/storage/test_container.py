import math
import pickle
import sys
import types

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import krl_dynamics as krl
from krl_dynamics.base.errors import StorageError
from krl_dynamics.residual.network import Network
from krl_dynamics.storage import container, models
from krl_dynamics.storage.container import Contents

SMALL = container.encode("toy", Contents({"max": math.inf, "gain": 1.25}, {"w": np.arange(3.0), "n": np.array(2)}))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.fixture
def toy_kind(monkeypatch):
    """A kind that stores a bare network."""

    def unpack(contents):
        sizes = contents.description["sizes"]
        contents.check_layers(sizes)
        network = Network(sizes[0], sizes[-1], sizes[1:-1])
        contents.fill(network, "net.")
        return network

    def pack(network):
        return Contents({"sizes": network.sizes}, container.weights(network, "net."))

    monkeypatch.setitem(models.KINDS, "toy", ("Network",))
    monkeypatch.setitem(sys.modules, "krl_dynamics.storage.toy", types.SimpleNamespace(pack=pack, unpack=unpack))


@given(
    st.dictionaries(st.text(), JSON, max_size=3),
    arrays(st.sampled_from(["f8", "i8", "?"]), array_shapes(min_dims=0, min_side=0)),
)
def test_any_description_and_array_come_back(description, array):
    kind, back = container.decode(container.encode("toy", Contents(description, {"a": array.T})))
    assert (kind, back.description) == ("toy", description)
    np.testing.assert_array_equal(back.arrays["a"], array.T, strict=True)


def test_every_cut_and_every_flipped_bit_is_refused():
    cuts = [SMALL[:size] for size in range(len(SMALL))]
    flips = [SMALL[:i] + bytes([byte ^ 1 << bit]) + SMALL[i + 1 :] for i, byte in enumerate(SMALL) for bit in range(8)]
    for data in cuts + flips:
        with pytest.raises(StorageError):
            container.decode(data)


def test_a_saved_model_has_the_same_weights_and_opens_with_safetensors(toy_kind, tmp_path):
    path, network = tmp_path / "model.krl", Network(2, 1, (3,), seed=5)
    krl.save(Network(1, 1), path)
    krl.save(network, path)
    torch.testing.assert_close(krl.load(path).state_dict(), network.state_dict(), rtol=0, atol=0)
    assert safetensors.numpy.load_file(path)["net.matrices.0"].shape == (3, 2)
    assert models.model_bytes(krl.load(path)) == path.read_bytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a model file"),
        (b"time,angle\n0,1\n", "not a model file"),
        (pickle.dumps({"krl": 1}), "not a model file"),
        (safetensors.numpy.save({"w": np.ones(2)}), "not a model file"),
        (SMALL[:-5], "cut short or damaged"),
        (SMALL.replace(b'version\\": 2', b'version\\": 3'), "format version 3, .* Upgrade"),
        (container.encode("os", Contents({}, {})), "unknown kind, 'os'"),
        (container.encode("toy", Contents({}, {})), "the field 'sizes' is missing"),
        (container.encode("toy", Contents({"sizes": [4096] * 16}, {})), "declares 251,723,776 weights and holds 0"),
        (container.encode("toy", Contents({"sizes": [1, 1]}, {"net.input_shift": np.ones(9)})), r"shape \(9,\), not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_with_the_reason(toy_kind, tmp_path, data, message):
    (tmp_path / "bad.krl").write_bytes(data)
    with pytest.raises(StorageError, match=rf"Cannot load .*bad\.krl: .*{message}"):
        krl.load(tmp_path / "bad.krl")


def test_a_missing_or_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(StorageError, match="no such file"):
        krl.load(tmp_path)
    with open(tmp_path / "huge.krl", "wb") as file:
        file.truncate(container.MAX_FILE_BYTES + 1)
    with pytest.raises(StorageError, match="over the limit of 1,000,000,000 bytes"):
        krl.load(tmp_path / "huge.krl")


def test_nothing_is_saved_that_could_not_be_loaded(toy_kind, tmp_path, monkeypatch):
    with pytest.raises(StorageError, match=r"Cannot save a SimpleNamespace.*save fit\.model"):
        krl.save(types.SimpleNamespace(model=None), tmp_path / "model.krl")
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 100)
    with pytest.raises(StorageError, match="Cannot save this model: its description is over the limit"):
        krl.save(Network(1, 1), tmp_path / "model.krl")
    assert not list(tmp_path.iterdir())


def test_saving_over_a_log_by_mistake_is_refused(toy_kind, tmp_path):
    (tmp_path / "log.csv").write_text("time,angle")
    with pytest.raises(StorageError, match="exists and is not a model file"):
        krl.save(Network(1, 1), tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_text() == "time,angle"
