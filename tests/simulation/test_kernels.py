"""Machine code against NumPy and torch: every operation, every vector shape, and other processors."""

import shutil
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.graph import Program, Weight, apply, gradient, variables
from krl_dynamics.base.graph.node import ELEMENTWISE, matvec, pack, stored
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.residual.network import Network, trace_network
from krl_dynamics.simulation.compiled import engine, kernel, machine
from krl_dynamics.simulation.compiled.codegen import generate
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.compiled.machine import Target
from krl_dynamics.simulation.compiled.scan import Scan
from krl_dynamics.simulation.compiled.vector_math import TANH_GAIN

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "sse2": Target(X86, "x86-64", ""),
    "avx2": Target(X86, "haswell", "+avx,+avx2,+fma"),
    "avx512": Target(X86, "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    "arm": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
}
A, B, C = variables("a", 3)


@pytest.fixture(params=["native", "sse2"])
def processor(request, monkeypatch):
    """This processor, and the oldest x86-64, which cannot fuse a product into a sum."""
    if request.param == "sse2":
        if not machine.host().triple.startswith("x86_64"):
            pytest.skip("this is not an x86-64")
        plain = machine.host()._replace(name="x86-64", features="")
        for module in (machine, kernel):
            monkeypatch.setattr(module, "host", lambda: plain)


def run(program, rows, wide):
    compiled = Kernel(program, wide)
    return compiled(rows, compiled.pack({}))


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("wide", [False, True])
def test_tanh_sin_and_cos_are_within_a_few_ulps(wide):
    rng = np.random.default_rng(0)
    sizes = np.r_[rng.uniform(0, 4, 20_000), np.geomspace(1e-300, 1e12, 10_000), np.arange(2_000) * np.pi / 2]
    x = sizes * rng.choice([-1, 1], len(sizes))
    found = run(Program([A], [apply(name, A) for name in ("tanh", "sin", "cos")]), x[:, None], wide)
    expected = np.c_[np.tanh(x), np.sin(x), np.cos(x)]
    # NumPy's own error is up to 1. Right beside a zero of the sine, the 32 digits that π is held to set the limit.
    assert (np.abs(found - expected) / (np.spacing(np.abs(expected)) + 1e-32 * sizes[:, None])).max() <= 8
    assert np.abs(found).max() <= 1


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_a_layers_tanh_is_within_round_off_of_one(wide, shared):
    """A layer whose sum has a second reader cannot have the gain of tanh folded into its weights."""
    total = matvec(Weight("w", (1, 1)), pack([A])) + stored(Weight("b", (1,)))
    compiled = Kernel(Program([A], [apply("tanh", total), *[total] * shared]), wide)
    ties = (np.arange(-70, 70) + 0.5) / TANH_GAIN  # Where two ways of rounding could part.
    edges = [0, 1e-300, 750, -750, 1e300, -1e308, np.inf, -np.inf, np.nan]
    x = np.r_[np.random.default_rng(0).normal(0, 4, 50_000), ties, np.nextafter(ties, 0), edges]
    found = compiled(x[:, None], compiled.pack({"w": np.ones((1, 1)), "b": np.zeros(1)}))
    np.testing.assert_allclose(found[:, 0], np.tanh(x), rtol=0, atol=8 * np.spacing(0.5))  # As above, near 1.
    np.testing.assert_array_equal(found[:, 1:], np.tile(x[:, None], int(shared)))


@pytest.mark.usefixtures("processor")
@pytest.mark.parametrize("wide", [False, True])
def test_every_operation_matches_numpy_on_awkward_values(wide):
    counts = dict.fromkeys(["add", "sub", "mul", "div", "pow", "atan2", "min", "max", "less"], 2) | {"where": 3}
    program = Program([A, B, C], [apply(op, *[A, B, C][: counts.get(op, 1)]) for op in ELEMENTWISE])
    values = [0, 1, -1, 0.5, -2.5, 3, 1e-310, 750, -750, np.inf, -np.inf, np.nan]
    rows = np.array([(a, b, 7) for a in values for b in values])
    np.testing.assert_allclose(run(program, rows, wide), program(*rows.T), rtol=1e-15)


def test_a_sine_stays_bounded_where_its_angle_has_no_digits_left():
    assert np.abs(run(Program([A], [apply("sin", A)]), np.geomspace(1e15, 1e300, 99)[:, None], True)).max() <= 1


def network_case(inputs, hidden, outputs):
    """A network's outputs and the gradient of their sum for its inputs and first layer, and torch's values."""
    rng, module = np.random.default_rng(1), torch.nn.ModuleDict({"net": Network(inputs, outputs, hidden)})
    weights = {name: rng.normal(0, 0.5, tuple(item.shape)) for name, item in module.state_dict().items()}
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    x = variables("x", inputs)
    values = trace_network(x, hidden, outputs, "net.")
    first = [weight for weight in Program(x, values).weights if weight.name.endswith(".0")]
    rows = torch.tensor(rng.normal(size=(19, inputs)))

    def by_autograd(row):
        result, leaves = module["net"](row.requires_grad_()), [module.get_parameter(item.name) for item in first]
        return torch.cat([result, *(item.ravel() for item in torch.autograd.grad(result.sum(), [row, *leaves]))])

    expected = torch.stack([by_autograd(row.clone()) for row in rows]).detach()
    program = Program(x, [*values, *gradient(sum(values), x, first)])
    torch.testing.assert_close(
        torch_backend.run(Program(x, values), [rows[:, :0], rows], module), expected[:, :outputs]
    )
    return program, weights, rows.numpy(), expected.numpy()


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("name", "inputs", "hidden", "outputs"),
    [
        ("avx2", 1, (1,), 1),
        ("avx2", 3, (2, 67, 32), 5),
        ("avx2", 5, (), 2),
        ("avx512", 2, (3, 133), 3),
        ("sse2", 4, (5, 37), 1),
        ("arm", 2, (3, 35, 7), 4),
    ],
)
def test_each_processors_vector_shape_is_right_for_odd_widths(monkeypatch, name, inputs, hidden, outputs, wide):
    shape = TARGETS[name].shape(wide)
    monkeypatch.setattr(Target, "shape", lambda *_: shape)  # LLVM splits its vectors to suit this processor.
    program, weights, rows, expected = network_case(inputs, hidden, outputs)
    compiled = Kernel(program, wide)
    assert compiled.lanes == shape.lanes
    np.testing.assert_allclose(compiled(rows, compiled.pack(weights)), expected, rtol=0, atol=1e-13)


def test_a_very_long_program_is_compiled_with_less_effort_and_is_still_right(monkeypatch, tmp_path):
    monkeypatch.setenv("KRL_CACHE", str(tmp_path))
    monkeypatch.setattr(machine, "MAX_TUNED_LINES", 0)
    program, weights, rows, expected = network_case(3, (5, 11), 2)
    for compiled in (Kernel(program), Kernel(program, wide=True)):
        np.testing.assert_allclose(compiled(rows, compiled.pack(weights)), expected, rtol=0, atol=1e-13)


def test_the_widest_layers_fit_on_the_stack(scrambled):
    model, x0 = scrambled("pendulum", "conservative", (4096, 2, 4096), size=0.05), np.ones((8, 2))
    paths = [krl.rollout(model, x0, [0, 0.1], None, "midpoint", 0.1, name).x for name in ("torch", "compiled")]
    torch.testing.assert_close(*paths, rtol=0, atol=1e-13)
    deep = Program([A], trace_network([A], (100,) * 16, 1, ""))
    assert generate(deep, TARGETS["avx2"].shape(True)).stack < 100 * 8 * 4  # Buffers are used again.


def test_code_for_avx512_compiles_and_uses_its_registers():
    target, program = TARGETS["avx512"], network_case(2, (17,), 1)[0]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assembly = generate(program, target.shape(True)).assembly
    assert target.compile(assembly)[:4] == b"\x7fELF"
    assert "%zmm" in target.machine().emit_assembly(llvm.parse_assembly(assembly))


HARNESS = """
#include <stdio.h>
#include <stdlib.h>
void scan(double *, double *, double *, double *, double *, char *, long, long, long, long);
int main(void) {
    long n[8]; double *a[5]; char cancelled = 0;
    fread(n, 8, 8, stdin);
    for (int i = 0; i < 5; i++) fread(a[i] = malloc(8 * n[i] + 8), 8, n[i], stdin);
    scan(a[0], a[1], a[2], a[3], a[4], &cancelled, 0, n[5], n[6], n[7]);
    fwrite(a[1], 8, n[1], stdout);
    fwrite(a[4], 8, n[4], stdout);
}
"""


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")), reason="needs an Arm emulator"
)
@pytest.mark.parametrize(("rows", "method"), [(1, "rk4"), (11, "gauss2")])
def test_a_rollout_on_an_emulated_arm_agrees_with_torch(scrambled, monkeypatch, tmp_path, rows, method):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = TARGETS["arm"]

    class Emulated(Scan):
        def run(self, packed, rows, clock, series, updates):
            (tmp_path / "scan.o").write_bytes(arm.compile(self._code.assembly + self.caller()))
            (tmp_path / "main.c").write_text(HARNESS)
            subprocess.run(["aarch64-linux-gnu-gcc", "-static", "main.c", "scan.o", "-lm"], cwd=tmp_path, check=True)
            result = np.repeat(rows[:, None, : self.recorded], clock.shape[1] + 1, axis=1)
            arrays = packed, rows, clock, series, result
            sizes = np.array([*(array.size for array in arrays), len(rows), clock.shape[1], series[0].size])
            sent = b"".join(array.tobytes() for array in (sizes, *arrays))
            got = np.frombuffer(subprocess.check_output(["qemu-aarch64", tmp_path / "a.out"], input=sent))
            rows.flat, result.flat = got[: rows.size], got[rows.size :]
            return result

    shape = arm.shape(rows > 1)
    monkeypatch.setattr(Target, "shape", lambda *_: shape)
    monkeypatch.setattr(engine, "Scan", Emulated)
    force = "b*u - sign(q_dot)*abs(q_dot)^1.3/9 + atan2(q, exp(u)) + log(2 + wrap(9*u)^2) + clip(q, 0, sqrt(2 + t))"
    model = scrambled(krl.load_system("pendulum").replace(forces={"q": force}), "dissipative", (37, 5))
    rng = np.random.default_rng(0)
    x0, t, u = rng.uniform(0.5, 1, (rows, 2)), np.linspace(0, 0.1, 5), rng.normal(size=(rows, 5, 1))
    paths = [krl.rollout(model, x0, t, u, method, 0.02, name, hold="cubic").x for name in ("torch", "compiled")]
    assert (tmp_path / "a.out").exists()
    torch.testing.assert_close(*paths, rtol=0, atol=1e-12)
