import pytest

import krl_dynamics as krl
from krl_dynamics.base.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", ["t,x (°)\n" + "1,2°\n" * 40, "t,x\n" + "1,2\n" * 60_000 + "µ\n"], ids=["dense", "late"]
)
def test_symbols_among_numbers_are_decoded(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_padding_does_not_make_a_log_binary():
    assert decode(b"t,x\n0,1\n" + bytes(500)).startswith("t,x\n0,1\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_system_file_opens_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "rig.toml").write_bytes('name = "Kühler"\r\nrates = { T = "-T" }  # °C\r\n'.encode(encoding))
    assert krl.load_system(path).name == "Kühler"
