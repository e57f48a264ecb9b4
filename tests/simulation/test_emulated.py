"""Whole rollouts as machine code for other processors, run in emulators and compared with torch."""

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.simulation.compiled import engine
from krl_dynamics.simulation.compiled.machine import Target, host
from krl_dynamics.simulation.compiled.scan import Scan
from tests.simulation.processors import TARGETS, needs, on_arm, on_avx512

INLINE = "b*u - sign(q_dot)*abs(q_dot)/9 + wrap(9*u)^2/(1 + q^2) + clip(q, 0, sqrt(2 + t)) + tanh(3*u)"
LIBRARY = " - abs(q_dot)^1.3/9 + atan2(q, exp(u)) + log(2 + u^2)"
ON_X86 = pytest.mark.skipif(not host().triple.startswith("x86_64"), reason="needs a compiler for x86-64")


@pytest.mark.parametrize(("rows", "method"), [(1, "rk4"), (19, "gauss2")])
@pytest.mark.parametrize(
    ("name", "emulator", "force"),
    [
        pytest.param("arm", on_arm, INLINE + LIBRARY, marks=needs("qemu-aarch64", "aarch64-linux-gnu-gcc"), id="arm"),
        pytest.param("avx512", on_avx512, INLINE, marks=[needs("bochs", "gcc"), ON_X86], id="avx512"),
    ],
)
def test_a_rollout_on_an_emulated_processor_agrees_with_torch(
    scrambled, monkeypatch, tmp_path, name, emulator, force, rows, method
):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = TARGETS[name]

    class Emulated(Scan):
        def run(self, packed, rows, clock, series, updates):
            (tmp_path / "scan.o").write_bytes(target.compile(self._code.assembly + self.caller()))
            result = np.repeat(rows[:, None, : self.recorded], clock.shape[1] + 1, axis=1)
            arrays = packed, rows, clock, series, result
            sizes = np.array([*(array.size for array in arrays), len(rows), clock.shape[1], series[0].size])
            got = np.frombuffer(emulator(tmp_path, b"".join(array.tobytes() for array in (sizes, *arrays))))
            _, rows.flat, _, _, result.flat = np.split(got, sizes[:4].cumsum())
            return result

    shape = target.shape(rows > 1)
    monkeypatch.setattr(Target, "shape", lambda *_: shape)
    monkeypatch.setattr(engine, "Scan", Emulated)
    model = scrambled(krl.load_system("pendulum").replace(forces={"q": force}), "dissipative", (37, 5))
    rng = np.random.default_rng(0)
    x0, t, u = rng.uniform(0.5, 1, (rows, 2)), np.linspace(0, 0.1, 5), rng.normal(size=(rows, 5, 1))
    paths = [krl.rollout(model, x0, t, u, method, 0.02, engine, hold="cubic").x for engine in ("torch", "compiled")]
    assert (tmp_path / "scan.o").exists()
    torch.testing.assert_close(*paths, rtol=0, atol=1e-12)
