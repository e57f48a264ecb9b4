"""Links against the catalogue's Lagrangians, robot files against MuJoCo, and each way that such a file is refused."""

import pickle
import re
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.base.graph import gradient
from krl_dynamics.physics.base_parameters import base_parameters

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.filterwarnings("ignore:.*Contacts are left out")

INERTIAL = (
    '<inertial><mass value="2"/><origin xyz="0.1 0 0.3" rpy="0.3 0.2 0.1"/>'
    '<inertia ixx="0.1" iyy="0.12" izz="0.15" ixy="0.01" ixz="0.005" iyz="0.002"/></inertial>'
)
MESH = '<geometry><mesh filename="package://arm/missing.dae"/></geometry>'
URDF = f"""<robot name="arm">
<link name="base"/><link name="cross"/><link name="fore arm">{INERTIAL}<visual>{MESH}</visual>
<collision>{MESH}</collision></link><link name="tool">{INERTIAL}</link><link name="rod">{INERTIAL}</link>
<joint name="reach" type="prismatic"><parent link="tool"/><child link="rod"/><axis xyz="0.6 0 0.8"/>
  <limit lower="0.1" upper="0.5" effort="1" velocity="1"/><dynamics damping="0.3" friction="0.2"/></joint>
<joint name="pan" type="continuous"><parent link="base"/><child link="cross"/><axis xyz="0 0 1"/></joint>
<joint name="tilt-1" type="revolute"><parent link="cross"/><child link="fore arm"/><axis xyz="0 1 0"/>
  <limit lower="-2" upper="2" effort="1" velocity="1"/></joint>
<joint name="bolt" type="fixed"><parent link="fore arm"/><child link="tool"/><origin xyz="0 0 0.5" rpy="1 0 0"/></joint>
<gazebo><sensor:camera/></gazebo></robot>"""
BODY = '<body name="b"><joint name="j"/><geom size="0.1" pos="0 1 0"/>{}</body>'
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def mjcf(inside="", after="", body=BODY):
    return f"<mujoco><worldbody>{body.format(inside)}</worldbody>{after}</mujoco>"


@pytest.fixture
def load(tmp_path):
    def read(text):
        path = tmp_path / "robot" / ("arm.urdf" if "<robot" in text else "arm.xml")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return krl.load_system(path)

    return read


def assert_moves_as(system, theirs, order=None):
    """Compare accelerations at random states, with contacts, limits and dry friction off."""
    model, rng = (
        krl.Model(system.with_values({f"{q}_friction": 0 for q in system.coordinates})),
        np.random.default_rng(1),
    )
    theirs.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    data, order = mujoco.MjData(theirs), order or list(range(theirs.nv))
    nodes = [model.equations.signal(name) for name in (*system.accelerations, *(f"{z}_dot" for z in system.added))]
    for _ in range(3):
        data.qpos, data.qvel, data.act = (rng.uniform(-2, 2, size) for size in (theirs.nv, theirs.nv, theirs.na))
        u = rng.uniform(-2, 2, len(system.inputs))
        data.ctrl, data.qfrc_applied[order] = (u, 0) if theirs.nu else (0, u if len(u) else 0)
        mujoco.mj_forward(theirs, data)
        names, values = (
            [*system.coordinates, *system.velocities, *system.added],
            [*data.qpos[order], *data.qvel[order], *data.act],
        )
        ours = model.compute(nodes, 0, model.state(**dict(zip(names, values, strict=True))), u, None)
        np.testing.assert_allclose(ours, [*data.qacc[order], *data.act_dot], rtol=1e-8, atol=1e-8)


def test_links_give_the_catalogues_cartpole():
    links = [
        {"name": "cart", "joint": "x", "type": "slide", "axis": [1, 0, 0], "mass": "M"},
        {"name": "pole", "parent": "cart", "joint": "q", "axis": [0, 1, 0], "mass": "m", "centre": [0, 0, "l"]},
    ]
    links[1] |= {"inertia": ["m*l^2/3", "m*l^2/3", 0, 0, 0, 0], "points": {"tip": [0, 0, 1]}}
    written = krl.Model("cartpole")
    linked = krl.Model(written.system.replace(lagrangian="-m*g*l", links=links))
    x = np.random.default_rng(0).normal(size=(5, 4))
    np.testing.assert_allclose(linked(0, x, [2]), written(0, x, [2]), rtol=1e-12)
    np.testing.assert_allclose(linked.energy(x), written.energy(x), rtol=1e-12)
    np.testing.assert_allclose(linked.observe("tip_x - x - sin(q) + 2*(tip_z - cos(q))", x), 0, atol=1e-15)


@pytest.mark.parametrize("name", ["inverted_pendulum", "inverted_double_pendulum", "reacher", "hopper"])
def test_gymnasiums_models_move_as_in_mujoco(name):
    path = Path(gymnasium.__file__).parent / "envs/mujoco/assets" / f"{name}.xml"
    assert_moves_as(krl.load_system(path), mujoco.MjModel.from_xml_path(str(path)))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_tree_moves_as_in_mujoco_and_keeps_hamiltons_equations(load, seed):
    rng, serial = np.random.default_rng(seed), iter(range(99))

    def numbers(count, low=-1):
        return " ".join(map(str, rng.uniform(low, 1, count)))

    def body(depth):
        joints = "".join(
            f'<joint name="j{next(serial)}" type="{rng.choice(["hinge", "slide"])}" axis="{numbers(3)}" '
            f'pos="{numbers(3)}" ref="{numbers(1)}" springref="{numbers(1)}" stiffness="2" damping="1" armature="0.1"/>'
            for _ in range(rng.integers(depth == 0, 3))
        )
        geom = f'<geom type="box" size="{numbers(3, 0.1)}" pos="{numbers(3)}" quat="{numbers(4)}" density="9"/>'
        inside = "".join(body(depth + 1) for _ in range(2 - depth))
        return f'<body pos="{numbers(3)}" quat="{numbers(4)}" gravcomp="{numbers(1, 0)}">{joints}{geom}{inside}</body>'

    text = mjcf(body=body(0), after=f'<option gravity="{numbers(3)}"/>')
    assert_moves_as(system := load(text), mujoco.MjModel.from_xml_string(text))
    model, n = krl.Model(system), len(system.coordinates)
    equations, x = model.equations, rng.normal(size=2 * n)
    slopes = model.compute(gradient(equations.energy, equations.x), 0, x, None, None)
    flow = model.compute(equations.mechanics.flow, 0, x, None, None)
    np.testing.assert_allclose(flow, [*slopes[n:], *-slopes[:n]], rtol=1e-9, atol=1e-9)


def test_actuators_are_the_inputs(load):
    actuators = """<actuator><motor name="j" joint="j" gear="-3" ctrlrange="-1 1" armature="0.01" damping="0.1"/>
    <position name="servo" joint="j" kp="20" kv="2" gear="2" forcerange="-30 25" timeconst="0.1"/>
    <general joint="j" dyntype="integrator" gaintype="affine" gainprm="1 -2 3"/></actuator>"""
    system = load(text := mjcf(after=actuators))
    assert system.inputs == ("u_j", "servo", "actuator3") and not system.angles
    assert_moves_as(system, mujoco.MjModel.from_xml_string(text))


def test_a_urdf_keeps_its_order_needs_no_mesh_and_names_its_contacts(load):
    with pytest.warns(UserWarning, match="Contacts are left out, so these pass through each other: fore arm."):
        system = load(URDF)
    assert system.coordinates == ("reach", "pan", "tilt_1") and system.inputs == ("u_reach", "u_pan", "u_tilt_1")
    assert system.angles == ("pan",) and system.start["reach"] == 0.1 and "fore arm" in system.description
    assert [system.parameters[name].value for name in ("fore_arm_mass", "reach_friction")] == [4, 0.2]
    assert [event.name for event in system.events[:2]] == [
        f"the event 'reach at its {e} limit'" for e in ("lower", "upper")
    ]
    plain = re.sub("<(visual|collision|gazebo)>.*?</\\1>", "", URDF)
    light = '<mujoco><compiler boundmass="1e-13" boundinertia="1e-13"/></mujoco></robot>'
    assert_moves_as(system, mujoco.MjModel.from_xml_string(plain.replace("</robot>", light)), [2, 0, 1])


def test_a_joint_that_mimics_another_is_no_coordinate(load):
    model = krl.Model(
        load(
            URDF.replace(
                '<axis xyz="0 0 1"/>', '<axis xyz="0 0 1"/><mimic joint="tilt-1" multiplier="-2" offset="0.3"/>'
            )
        )
    )
    free = krl.Model(load(URDF))
    x = model.state(reach=0.2, tilt_1=0.5, reach_dot=1, tilt_1_dot=3)
    same = free.state(reach=0.2, tilt_1=0.5, pan=-0.7, reach_dot=1, tilt_1_dot=3, pan_dot=-6)
    assert model.system.coordinates == ("reach", "tilt_1")
    for name in ("rod_x", "rod_y", "p_reach"):
        assert float(model.observe(name, x)) == pytest.approx(float(free.observe(name, same)))
    assert float(model.energy(x)) == pytest.approx(float(free.energy(same)))


def test_a_robot_is_saved_and_runs_without_its_parser(load, tmp_path, monkeypatch):
    system = load(URDF)
    krl.save(krl.Model(system), tmp_path / "arm.krl")
    monkeypatch.setitem(sys.modules, "mujoco", None)
    assert krl.System(**tomllib.loads(system.to_toml())) == system == pickle.loads(pickle.dumps(system))
    assert krl.load(tmp_path / "arm.krl").system == system
    with pytest.raises(krl.KRLError, match=re.escape("pip install 'krl-dynamics[robots]'")):
        load(URDF)


def test_a_mesh_is_read_only_where_it_gives_the_inertia_and_only_from_the_folder(load, tmp_path):
    assets = '<compiler meshdir="{}"/><asset><mesh file="t.obj"/></asset>'
    solid, weightless = '<geom type="mesh" mesh="t"/>', '<geom type="mesh" mesh="t" mass="0"/>'
    ball = load(mjcf(weightless, assets.format(".."))).parameters["b_mass"].value
    for folder in (tmp_path, tmp_path / "robot"):
        (folder / "t.obj").write_text(TETRAHEDRON)
    assert load(mjcf(solid, assets.format("."))).parameters["b_mass"].value == pytest.approx(ball + 1000 / 6)
    with pytest.raises(krl.KRLError, match=r"'b' has no <inertial>, so its mesh is needed.*outside its folder"):
        load(mjcf(solid, assets.format("..")))


def test_an_include_is_read_only_from_the_folder(load, tmp_path):
    (tmp_path / "robot").mkdir()
    for path in (tmp_path / "outside.xml", tmp_path / "robot/inside.xml"):
        path.write_text(mjcf())
    (tmp_path / "robot/link.xml").symlink_to(tmp_path / "outside.xml")
    assert load('<mujoco><include file="inside.xml"/></mujoco>').coordinates == ("j",)
    for name in ("../outside.xml", tmp_path / "outside.xml", "link.xml"):
        with pytest.raises(krl.KRLError, match="outside its folder"):
            load(f'<mujoco><include file="{name}"/></mujoco>')


LOOP = '<joint name="extra" type="fixed"><parent link="base"/><child link="rod"/></joint></robot>'
FAULTS = {
    "'b' is a floating base": mjcf(body=BODY.replace('<joint name="j"/>', "<freejoint/>")),
    "'cross' is a floating base": URDF.replace("continuous", "floating"),
    "'b' is on a ball joint": mjcf(body=BODY.replace('name="j"', 'type="ball"')),
    "<connect> constraint 'pin' closes a loop": mjcf(
        after='<equality><connect name="pin" body1="b" anchor="0 1 0"/></equality>'
    ),
    "'rod' has two parents, which makes a closed loop": URDF.replace("</robot>", LOOP),
    "a tendon ('belt')": mjcf(after='<tendon><fixed name="belt"><joint joint="j" coef="1"/></fixed></tendon>'),
    "a deformable body": mjcf('<flexcomp name="cloth" file="/dev/zero"/>'),
    "another model attached": mjcf(after='<asset><model name="hand" file="../hand.xml"/></asset>'),
    "'jet' is of the kind 'site'": mjcf('<site name="s"/>', '<actuator><motor name="jet" site="s"/></actuator>'),
    "moves in a fluid": mjcf(after='<option viscosity="1"/>'),
    "Something acts on the joint j": mjcf(body=BODY.replace('name="j"', 'name="j" stiffness="1 0 50"')),
    "j moves nothing that has inertia": mjcf(body='<body><joint name="j"/></body>'),
    "no joint that moves": mjcf(body='<geom size="1"/>'),
    "entity 'a'. Entities are not expanded": '<!DOCTYPE m [<!ENTITY a "b">]>' + mjcf(),
    "entity 'a'. Entities": '<!DOCTYPE m [<!ENTITY a SYSTEM "other.xml">]>' + mjcf("&a;"),
    "not valid XML: mismatched tag: line 1": mjcf("<geom>"),
    "Its root is <svg>": "<svg/>",
    "xacro macros": '<robot><xacro:include filename="arm.xacro"/></robot>',
    "include itself": '<mujoco><include file="arm.xml"/></mujoco>',
    "There is no file": '<mujoco><include file="none.xml"/></mujoco>',
    "limit of 50,000 elements": mjcf('<replicate count="999"><replicate count="999"><site/></replicate></replicate>'),
    "limit of 250 levels": mjcf("<body>" * 5000 + "</body>" * 5000),
    "the limit is 100": mjcf(body=BODY.replace(' name="b"', "").replace(' name="j"', "").format("") * 101),
    "A + B >= C": URDF.replace('izz="0.15"', 'izz="15"'),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(load, message):
    with pytest.raises(krl.KRLError, match=r"arm\.(xml|urdf): .*" + re.escape(message)):
        load(FAULTS[message])


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"joint": "w"}, "for the joint of the link 'a': 'w'"),
        ({"parent": "a"}, "Unknown earlier link"),
        ({"axis": [0, 0, 0]}, "has no direction"),
        ({"mass": "q"}, "In the link 'a', 'q': unknown symbol"),
    ],
)
def test_a_faulty_link_is_named(link, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        krl.System(coordinates=["q"], links=[{"name": "a", "joint": "q", **link}])


def test_a_planar_arm_has_the_textbooks_base_parameters():
    links = [
        {"name": "a", "joint": "q1", "mass": "m1", "centre": ["c1", 0, 0], "inertia": [1, 1, "I1", 0, 0, 0]},
        {"name": "b", "joint": "q2", "mass": "m2", "centre": ["c2", 0, 0], "parent": "a", "position": ["l", 0, 0]},
    ]
    values = {"m1": 2, "m2": 3, "c1": 0.2, "c2": 0.3, "I1": 0.1, "l": 0.5}
    base = base_parameters(krl.System(coordinates=["q1", "q2"], links=links, gravity=[0, -9.81, 0], parameters=values))
    found = dict(zip(base.formulas, base.at(np.array([*values.values()]))[0], strict=True))
    expected = {"a_Izz + a_Irotor + 0.25*b_m": 0.1 + 0.08 + 0.75, "a_mx + 0.5*b_m": 1.9, "b_Izz": 0.27, "b_mx": 0.9}
    assert found == pytest.approx(expected | {"a_my": 0, "b_my": 0, "b_Irotor": 0})


def test_a_link_is_a_possible_body_for_any_parameters_and_idle_ones_are_fixed(load):
    system = load(mjcf())
    free = {name for name, parameter in system.parameters.items() if not parameter.fixed and name.startswith("b_")}
    assert free == {"b_mass", "b_cx", "b_cy", "b_rxx", "b_ryx", "b_ryy"}  # It turns about the vertical.
    rows = np.random.default_rng(0).normal(size=(len(system.parameters), 99))
    values = dict(zip(system.parameters, rows, strict=True)) | {"b_mass": 2}
    model, texts = krl.Model(system), system.links[0].given.inertia
    entries = np.array([model.observe(text, [0, 0], parameters=values) for text in texts])
    small, middle, large = np.linalg.eigvalsh(entries[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]].T).T
    assert (small > 0).all() and (small + middle >= large).all()
