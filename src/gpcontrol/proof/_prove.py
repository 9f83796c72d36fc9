"""`prove`: checking the request, and running its stages."""

import time
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.controller import Controller
from gpcontrol.errors import Error
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.proof._cells import MAX_ARGUMENTS, Cells, Tree
from gpcontrol.proof._curves import steady_curve
from gpcontrol.proof._flow import Flow
from gpcontrol.proof._invariant_sets import find_invariant_sets, settling
from gpcontrol.proof._result import Proof
from gpcontrol.proof._search import Search
from gpcontrol.proof._simulated import Simulation
from gpcontrol.teachers import AbstractTeacher

_MAX_INPUTS = 16
# The simulation that a proof is compared with has at most this many runs, and this many steps in all.
_RUNS, _STEPS = 20_000, 2**23
# The runs whose overshoot between samples is measured, and the most steps of each.
_OVERSHOOT_RUNS, _OVERSHOOT_STEPS = 2000, 256
_OTHERWISE = "The certificate and a forecast cover such a loop."


def prove(
    controller: Controller,
    mpc: AbstractTeacher,
    *,
    noise: Any = None,
    seconds: float = 240,
    workers: int | None = None,
    progress: bool | None = None,
) -> Proof:
    """Find starts from which the compiled controller keeps every limit for ever, reaches the goal and stays there.

    The proof is about the model at its sampling instants, with constant parameters, and with a disturbance and errors
    of the readings within their bounds.

    Args:
        controller: A controller from `distill` or `load`.
        mpc: The MPC or `Teacher` that gives the model, the limits, the disturbance, the goal and the box of starts. It
            must have the controller's signals and time step, and may otherwise differ from the one that was distilled.
        noise: A bound on the error of each state's reading, in the state's units: one number, one for each state, or a
            dict by name. By default the readings are exact. Parameters and previous inputs always are, up to their cast
            to the controller's precision.
        seconds: The processor time, of all workers together, after which the search stops with what it has proved so
            far. A search that ends by itself always gives the same set, with any number of workers.
        workers: How many threads to use. By default, one for each core.
        progress: As for `distill`.

    Returns:
        The proved starts, which may be none.

    Raises:
        Error: The loop is of a kind that a proof cannot cover, such as one with an observer or a preview.

    Examples:
        >>> proof = gpc.prove(controller, mpc, noise={"level": 0.002})
        >>> proof.contains([2.0])
        True
    """
    check_request(controller, mpc)
    errors = arrays.magnitudes("noise", 0 if noise is None else noise, mpc.plant.states.names)
    seconds = arrays.positive("seconds", seconds)

    def in_time() -> bool:
        return time.process_time() < deadline

    with Progress(progress) as display, Workers(workers=workers) as pool:
        display.stage("Finding where the loop comes to rest")
        rest, simulation = steady_curve(mpc), Simulation(controller, mpc, pool)
        seen = settling(mpc, simulation)
        flow = Flow(controller.formula, mpc, errors, rest, seen.modes, pool.count)
        _check_arithmetic(controller, flow)
        starts = mpc.start.sample(np.random.default_rng(1), min(_RUNS, _STEPS // (2 * seen.steps)))
        ends, kept = simulation.ends(starts, 2 * seen.steps, disturbed=True)
        simulated = float(np.mean(kept & mpc.settled(ends)))
        deadline = time.process_time() + seconds
        if invariants := find_invariant_sets(flow, seen, in_time):
            search = Search(flow, simulation, seen, invariants)
            cells = search.run(in_time, display)
            ending = "complete" if search.finished else "out of cells" if in_time() else "out of time"
        else:
            cells = Tree(mpc.start).frozen()
            ending = "no arrival" if not len(seen.rests) else "no invariant set" if in_time() else "out of time"
        overshoot = _overshoot(mpc, simulation, cells, seen.steps)
    states = mpc.plant.states.names
    return Proof(
        cells,
        mpc.start,
        goal=mpc.goal,
        disturbance=dict(zip(states, mpc.disturbance.tolist(), strict=True)),
        noise=dict(zip(states, errors.tolist(), strict=True)),
        parameters=list(mpc.plant.parameters.names),
        assumes_rest=bool(rest.allowance.any()),
        moves_inputs=controller.formula.constraints is not None,
        simulated_share=simulated,
        ending=ending,
        controller=controller.formula.digest,
        plant=mpc.plant.fingerprint,
        overshoot=overshoot,
        step_error=0.0 if mpc.plant.ode is None else float(mpc.plant.ode.error),
    )


def _overshoot(teacher: AbstractTeacher, simulation: Simulation, cells: Cells, steps: int) -> dict[str, float] | None:
    """Measured from the corners and faces of proved cells, where runs come nearest to the limits, and from within."""
    (low, high), start, rng = cells.proved(), teacher.start, np.random.default_rng(2)
    if teacher.plant.between is None or not len(low):
        return None
    chosen = rng.integers(len(low), size=_OVERSHOOT_RUNS // 2)
    edges = low[chosen] + np.clip(rng.uniform(-1, 2, (len(chosen), len(start))), 0, 1) * (high - low)[chosen]
    within = start.sample(rng, _OVERSHOOT_RUNS // 2)
    starts = np.vstack([np.clip(edges, low[chosen], high[chosen]), within[cells.contains(within)]])
    sizes = simulation.overshoot(starts, min(steps, _OVERSHOOT_STEPS))
    return dict(zip(teacher.plant.states.names, sizes.tolist(), strict=True))


def check_request(controller: Controller, mpc: AbstractTeacher) -> None:
    """Refuse what a proof cannot cover."""
    if not isinstance(controller, Controller):
        raise Error(f"prove takes a distilled controller, not {controller!r}.")
    if not isinstance(mpc, AbstractTeacher):
        raise Error(f"prove needs the MPC or Teacher whose model, limits and goal it is about, not {mpc!r}.")
    plant, own, theirs = mpc.plant, controller.signature, mpc.signature
    if previewed := own.preview or theirs.preview:
        raise Error(
            f"The problem has a preview of {list(previewed)} (preview=), but a proof needs parameters that stand "
            f"still. {_OTHERWISE}"
        )
    if mpc.mission_steps is not None:
        raise Error(
            "The problem has missions=, but a proof needs parameters that stand still, and a box of starts. To prove "
            "the runs in which they do, give the same problem without missions=. The certificate covers the missions."
        )
    if mpc.model is not None:
        raise Error(
            "The teacher was designed for several scenarios of its plant, but a proof covers one model. Give an MPC or "
            "a Teacher on that model, with a disturbance= that covers the others."
        )
    if controller.formula.observer is not None:
        raise Error(f"The controller has an observer, whose memory a proof cannot cover. {_OTHERWISE}")
    if not plant.measures_states:
        outputs = list(plant.outputs.names)
        raise Error(f"The plant has the outputs {outputs}, but a proof needs every state to be read. {_OTHERWISE}")
    if plant.delay:
        raise Error(f"The plant has a delay of {plant.delay} step(s), which a proof cannot cover. {_OTHERWISE}")
    if not plant.is_ideal:
        raise Error(
            "The plant has angles= or sample_every=, but a proof needs a fresh reading of every state at each step, "
            f"with no wrap. {_OTHERWISE}"
        )
    for what in ("states", "parameters", "inputs", "arguments"):
        if (mine := getattr(own, what).names) != (other := getattr(theirs, what).names):
            raise Error(
                f"The controller was made for another problem: its {what} are {list(mine)}, and this one's are "
                f"{list(other)}. Give the problem that it was distilled from."
            )
    if own.dt != theirs.dt:
        raise Error(
            f"The controller was made for another problem: its time step is {own.dt:g}, and this one's is "
            f"{theirs.dt:g}. Give the problem that it was distilled from."
        )
    for what, count, most in (("arguments", len(mpc.start), MAX_ARGUMENTS), ("inputs", len(own.inputs), _MAX_INPUTS)):
        if count > most:
            raise Error(
                f"The controller has {count} {what}, but the limit of a proof is {most}, since its work multiplies "
                "with each. Use controller.check, which judges one start at a time."
            )
    if not mpc.goal:
        raise Error(
            "The problem has no goal (goal=False), so there is nowhere for a run to stay for ever. Give it a goal, or "
            "rely on the certificate, which covers runs of a stated length."
        )


def _check_arithmetic(controller: Controller, flow: Flow) -> None:
    """The bounds are read from the step's routines. Make sure that they hold what the compiler made of those."""
    points = flow.teacher.signature.arguments.sample(np.random.default_rng(0), 2000)
    (below, above), inputs = flow.inputs(points, points), controller(points)
    for point in points[np.any((inputs < below) | (inputs > above), axis=1)][:1]:
        raise Error(
            f"The compiled controller leaves its bounds at {flow.teacher.start.describe(point)}, so nothing can be "
            "proved. Unset CC if it is set. Otherwise this is a fault in gpcontrol: please report it."
        )
