"""The fields of a certificate that say what was tested and where it failed, taken from the setup that was used."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpcontrol.certification._claims import KINDS, TrialResults
from gpcontrol.controller import CompiledFormula, model_facts
from gpcontrol.loop import choose_sampler
from gpcontrol.trials import LabelPool, TrialSetup, locate

# The runs that are searched for an overshoot between samples, and how many of their steps are integrated finely.
_RUN_STEPS, _FINE_STEPS = 50_000, 1000


def facts(setup: TrialSetup, pool: LabelPool, results: TrialResults | None, steps: int, grace: int) -> dict[str, Any]:
    teacher, signature = setup.teacher, setup.teacher.signature
    names = (signature.states + signature.parameters).names
    parameters = setup.ranges.only(signature.parameters.names).centre[None]
    rest = np.append(teacher.steady_state(parameters)[0], parameters).tolist() if teacher.has_rest else None
    failed = {} if results is None else {c.name: results.failed_starts(c.name) for c in results.counted if c.failures}
    bounds = {} if results is None else {k: float(v) for k, v in results.bounds.items() if np.isfinite(v)}
    moves = {"moving": list(teacher.moving), "preview": list(signature.preview), "ahead": signature.ahead}
    return _setting(setup, steps) | {
        "steps": steps,
        "grace": grace if setup.has_grace or teacher.watched else None,
        "missions": moves if teacher.mission_steps or signature.preview else None,
        "watched": {name: {kind: bounds.get(f"{kind} of {name}") for kind in KINDS} for name in teacher.watched},
        "goal_parts": teacher.goal_parts._asdict() if teacher.goal else None,
        "custom_start": teacher.custom_start,
        "standing_start": teacher.standing_start,
        "feasible_share": pool.feasible_share,
        "rest": rest and {name: at for name, at in zip(names, rest, strict=True) if name not in teacher.free_states},
        "unreachable": teacher.unreachable,
        "disturbance": dict(zip(signature.states.names, teacher.disturbance.tolist(), strict=True)),
        "has_parameters": len(signature.parameters) > 0,
        "unmet_conditions": [c.name for c in teacher.conditions if not c.holds] if teacher.conditions else None,
        "failed_solves": 0 if results is None else int(np.isnan(results.errors).any(axis=1).sum()),
        "failed_at": {name: locate(signature, starts) for name, starts in failed.items()},
    }


def _setting(setup: TrialSetup, steps: int) -> dict[str, Any]:
    teacher, model = setup.teacher, setup.model
    if setup.observer is None:
        return {"start": setup.ranges.limits, "goal": teacher.goal}
    margin = {name: size for name, size in zip(teacher.start.names, setup.goal_margin.tolist(), strict=True) if size}
    room = ", ".join(f"{size:g} in {name}" for name, size in margin.items())
    about_model = model_facts(model, setup.observer, margin, choose_sampler("auto", model, steps))
    return {
        "start": setup.ranges.only((teacher.plant.states + teacher.plant.parameters).names).limits,
        "goal": f"{teacher.goal}, give or take {room}" if margin else teacher.goal,
        "model": about_model | {"stepped": list(setup.stepped.names), "last_load_step": setup.last_load_step},
    }


def between_samples(setup: TrialSetup, compiled: CompiledFormula, steps: int) -> dict[str, Any] | None:
    """A certificate's field `between`, for a plant that is an ODE.

    Of runs that keep the limits at every sample, the steps that come nearest to a limit at speed are integrated finely.
    """
    plant = setup.model.plant
    if plant.ode is None:
        return None
    starts = setup.draw(np.random.default_rng(0), max(_RUN_STEPS // steps, 16))
    runs = setup.loop(compiled.feedback, starts, steps, 0)(range(len(starts)))
    x, u, p = (part[~runs.failed] for part in (runs.states, runs.inputs, starts.over(steps)))
    scaled = (x - plant.states.centre) / plant.states.radius
    nearness = np.maximum(np.abs(scaled[:, 1:]), np.abs(scaled[:, :-1])).max(axis=2)
    speed = np.abs(np.diff(scaled, axis=1)).max(axis=2)
    picked = np.unravel_index(np.argsort(-(nearness + speed), axis=None)[:_FINE_STEPS], speed.shape)
    passed = np.zeros(len(plant.states))
    if len(x):
        passed = plant.overshoot(x[picked], u[picked], p[picked][:, : len(plant.parameters)]).max(axis=0)
    overshoot = {name: size for name, size in zip(plant.states.names, passed.tolist(), strict=True) if size > 0}
    return {"runs": len(x), "overshoot": overshoot, "step_error": float(plant.ode.error)}
