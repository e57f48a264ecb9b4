"""`krl control`: a controller on a model, or the learning loop on a Gymnasium environment."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.files import check_outputs, csv_text, json_text, write_files
from krl_dynamics.cli.options import Force, Json, Many, Out, Quiet, Seed, numbers, option, pairs
from krl_dynamics.cli.terminal import Terminal

if TYPE_CHECKING:
    from krl_dynamics.control.task import Task

EXAMPLES = [
    "krl control cartpole --task cartpole",
    "krl control swing/model.krl --dt 0.02 --cost 'wrap(q - pi)**2 + 0.01*u**2' --limit u=-2,2",
    "krl control rig.toml --task task.toml --env Pendulum-v1 --variable 'q=atan2(obs[1], obs[0])' "
    "--variable 'q_dot=obs[2]'",
    "krl control --env InvertedPendulum-v5 --cost 'hinge**2 + 0.1*slider**2 + 0.01*slide**2'",
]
CONTROLLERS = {"mpc": "MPC", "lqr": "LQR", "swingup": "energy shaping"}


def command(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="A model file, a system or robot file, or a built-in name. By default, a MuJoCo --env's robot.",
        ),
    ] = None,
    task: Annotated[str | None, option("FILE", "A task file, or pendulum, spring, cartpole or acrobot.")] = None,
    dt: Annotated[float | None, option("SECONDS", "The control period, in place of the task's.")] = None,
    cost: Annotated[str | None, option("FORMULA", "The cost of a step, in place of the task's.")] = None,
    limit: Annotated[Many, option("NAME=LOW,HIGH", "An input's limits. Repeatable.")] = None,
    constraint: Annotated[
        Many, option("FORMULA", "A comparison that must hold, beside the task's. Repeatable.")
    ] = None,
    controller: Annotated[str, typer.Option(metavar="KIND", help="mpc, lqr or swingup.")] = "mpc",
    horizon: Annotated[float | None, option("SECONDS", "How far MPC plans ahead. By default it is found.")] = None,
    effort: Annotated[int | None, option("N", "MPC's rounds of search in each step. By default, up to 2.")] = None,
    budget: Annotated[float | None, option("SECONDS", "The time within which MPC returns its best plan.")] = None,
    track: Annotated[Many, option("NAME", "A parameter for the filter to estimate as it runs. Repeatable.")] = None,
    plant: Annotated[str | None, option("MODEL", "Control this, while planning with the first model.")] = None,
    env: Annotated[str | None, option("ID", "Learn the model from this Gymnasium environment, and control it.")] = None,
    variable: Annotated[
        Many,
        option("NAME=FORMULA", "With --env: a variable from obs[0], obs[1] and so on. Repeatable. MuJoCo needs none."),
    ] = None,
    env_option: Annotated[Many, option("NAME=NUMBER", "With --env: a keyword for gymnasium.make. Repeatable.")] = None,
    steps: Annotated[int | None, option("N", "With --env: the steps of data in each round. [default: 200]")] = None,
    rounds: Annotated[int | None, option("N", "With --env: the rounds; the first is random. [default: 2]")] = None,
    residual: Annotated[str | None, option("KIND", "With --env: the residual to fit. [default: auto]")] = None,
    episodes: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="How many episodes to score.")] = 5,
    animate: Annotated[bool, typer.Option(help="Write a GIF of the first episode.")] = True,
    seed: Seed = 0,
    out: Out = Path("control"),
    force: Force = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Control a model on a task, or learn to control a Gymnasium environment."""
    check_choice("controller", controller, CONTROLLERS)
    tuning, learning = (
        _given(horizon=horizon, effort=effort, budget=budget),
        _given(steps=steps, rounds=rounds, residual=residual),
    )
    if tuning and controller != "mpc":
        raise KRLError("--horizon, --effort and --budget are for MPC. Leave them out, or leave out --controller.")
    if env is None and (learning or variable or env_option):
        raise KRLError("--variable, --env-option, --steps, --rounds and --residual are for learning. Add --env.")
    if env is not None and plant:
        raise KRLError("--env is the plant. Leave out --plant.")
    if env is None and source is None:
        raise KRLError("Say what to control: give a model or a system, or a MuJoCo environment as --env.")
    names = ["report.html", "episodes.png", "episodes.csv", "summary.json"]
    names += ["animation.gif"] * animate + ["model.krl"] * (env is not None)
    check_outputs([out / name for name in names], force, [name for name in (source, task, plant) if name])

    from krl_dynamics.control.learning import learn
    from krl_dynamics.control.lqr import LQR
    from krl_dynamics.control.mpc import MPC
    from krl_dynamics.control.playing import play
    from krl_dynamics.control.robots import make_environment, observed_joints, robot_file, task_for
    from krl_dynamics.control.swing_up import SwingUp
    from krl_dynamics.report import control as report
    from krl_dynamics.report.animation import gif
    from krl_dynamics.report.plots import png
    from krl_dynamics.storage.models import model_bytes
    from krl_dynamics.storage.sources import open_model

    terminal, files, seeds = Terminal(json, quiet), dict[str, Any](), range(seed, seed + episodes)
    kind: Any = {"mpc": partial(MPC, seed=seed, **tuning), "lqr": LQR, "swingup": SwingUp}[controller]
    make, given, learned = partial(kind, track=track or ()), (task, dt, cost, limit, constraint), None
    with terminal.progress("Setting up the controller") as update:
        if env is None:
            model, wanted = open_model(str(source)), _task(*given)
            shown = model if plant is None else open_model(plant)
            acting = make(model, wanted)
            update("Running episodes")
            played = play(acting, shown, seeds)
        else:
            options = numbers("--env-option", env_option)
            options = {key: int(value) if value.is_integer() else value for key, value in options.items()}
            with make_environment(env, **options) as world:
                model, variables = open_model(source or robot_file(world)), pairs("--variable", variable)
                if not (variables or observed_joints(world, model.system)):
                    raise KRLError("This --env needs a --variable for each measurement, as in --variable 'q=obs[0]'.")
                usual = task_for(world, model.system, cost) if cost and not (task or (dt and limit)) else None
                wanted = _task(usual or task, *given[1:])
                learned = learn(
                    world, model.system, wanted, variables, seed=seed, controller=make, progress=update, **learning
                )
                update("Running episodes")
                shown, played = learned.fit.model, learned.agent.play(seeds)
            files["model.krl"] = model_bytes(shown)
        update("Drawing")
        figure = report.episodes_figure(played, shown, wanted)
        files["episodes.png"], files["episodes.csv"] = png(figure), csv_text(report.episode_table(played, shown, seeds))
        if animate:
            files["animation.gif"] = gif(played[0].rollout(shown))

    title = f"Control of {env or model.system.name} by {CONTROLLERS[controller]}"
    summary: dict[str, Any] = {"system": model.system.name, "controller": controller, "seeds": list(seeds)}
    summary |= report.summarize(played, wanted)
    if learned is not None:
        summary |= {"environment": env, "data_steps": learned.steps, "fit": learned.fit.summary()}
    files["report.html"] = report.control_page(title, summary, figure, learned).html()
    files["summary.json"] = json_text(summary)
    write_files({out / name: files[name] for name in names})
    terminal.say(title, "bold")
    if learned is not None:
        terminal.interrupted = learned.fit.interrupted
        terminal.table(*report.round_table(learned))
        terminal.table(*learned.fit.parameter_table())
        for note in learned.fit.notes:
            terminal.say(note, "dim")
    terminal.say(report.verdict(summary))
    terminal.finish(summary, [out / name for name in names])


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _task(
    source: "str | Task | None",
    dt: float | None,
    cost: str | None,
    limits: list[str] | None,
    constraints: list[str] | None,
) -> "Task":
    from krl_dynamics.control.task import Task
    from krl_dynamics.control.tasks import load_task

    fields = {} if source is None else load_task(source).to_dict()
    fields |= _given(dt=dt, cost=cost)
    fields["constraints"] = [*fields.get("constraints", ()), *(constraints or ())]
    for name, text in pairs("--limit", limits).items():
        if text.count(",") != 1:
            raise KRLError(f"--limit takes NAME=LOW,HIGH, such as {name}=-2,2, and got {text!r}.")
        fields["limits"] = {**fields.get("limits", {}), name: text.split(",")}
    if source is None and not {"dt", "cost", "limits"} <= fields.keys():
        raise KRLError("Say what to achieve: give --task FILE, or all of --dt, --cost and --limit.")
    return Task(**fields)
