"""Machine code against NumPy and torch: every operation, every vector shape, and other processors."""

from itertools import pairwise

import llvmlite.binding as llvm
import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.graph import Program, Weight, apply, constant, gradient, variables
from krl_dynamics.base.graph.node import ELEMENTWISE, matvec, pack, stored
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.residual.network import Network, trace_network
from krl_dynamics.simulation.compiled import kernel, machine
from krl_dynamics.simulation.compiled.codegen import generate
from krl_dynamics.simulation.compiled.kernel import Kernel
from krl_dynamics.simulation.compiled.machine import Target
from krl_dynamics.simulation.compiled.vector_math import TANH_GAIN
from tests.simulation.processors import TARGETS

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
def test_exp_is_within_a_few_ulps_from_underflow_to_overflow(wide):
    x = np.r_[np.random.default_rng(0).uniform(-750, 709.78, 20_000), np.geomspace(1e-300, 1, 500), 709.782712893384]
    found = run(Program([A], [apply("exp", A)]), x[:, None], wide)[:, 0]
    assert (np.abs(found - np.exp(x)) / np.spacing(np.nextafter(np.exp(x), 0))).max() <= 4


@pytest.mark.usefixtures("processor")
def test_calls_that_are_gathered_into_vectors_keep_their_values():
    rng, nodes = np.random.default_rng(0), [A, B, C]
    for name in rng.choice(["sin", "cos", "tanh", "exp"], 80):
        first, second = rng.choice(len(nodes), 2)
        nodes.append(0.3 * apply(name, nodes[first] - 0.5 * nodes[second]))
    program, rows = Program([A, B, C], nodes), rng.uniform(-1, 1, (20, 3))
    np.testing.assert_allclose(run(program, rows, False), program(*rows.T), atol=1e-14)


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


@pytest.mark.parametrize("wide", [False, True])
def test_a_sparse_jacobian_is_right_and_its_code_grows_only_with_what_is_not_zero(wide):
    x, rows = variables("x", 60), np.random.default_rng(0).normal(size=(11, 60))
    slopes = [slope for a, b in pairwise(x) for slope in gradient(a * b, x)]
    program = Program(x, [*slopes, pack([constant(0)] * 3), pack([constant(0), x[0]])])
    expected = np.zeros((11, 59, 60))
    expected[:, range(59), range(59)], expected[:, range(59), range(1, 60)] = rows[:, 1:], rows[:, :-1]
    expected = np.c_[expected.reshape(11, -1), np.zeros((11, 4)), rows[:, 0]]
    np.testing.assert_array_equal(run(program, rows, wide), expected)
    assert generate(program, TARGETS["avx2"].shape(wide)).assembly.count("store") < 2 * np.count_nonzero(expected[0])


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
