"""Testing a saved controller again, and telling whether a problem is the one that it was made for."""

from __future__ import annotations

import dataclasses
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import numpy as np

from gpcontrol import arrays, expr, stats
from gpcontrol.arrays import Array
from gpcontrol.certification import _accepted, _claims, _guarded
from gpcontrol.certification._facts import facts
from gpcontrol.certification._hostile import HostileRuns
from gpcontrol.certification._takeovers import Takeovers
from gpcontrol.controller import Certificate, Controller
from gpcontrol.errors import Error
from gpcontrol.model import UncertainPlant
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.trials import MAX_STEPS, Labeller, LabelPool, TrialSetup, locate

_WITNESSES, _WITNESSED_NUMBERS = 100, 4000
_FAILURES_ALLOWED = 10


def check_teacher(teacher: Any) -> None:
    if not isinstance(teacher, AbstractTeacher):
        raise Error(f"Expected an MPC or a Teacher, not {teacher!r}. Wrap a function in gpcontrol.Teacher(law, plant).")


def record(setup: TrialSetup, pool: LabelPool) -> dict[str, Any]:
    """What a controller's file keeps of its problem, to know it again and to set its trials up.

    A problem is known by its numbers and its behaviour. Unlike a digest, this survives another machine's rounding.
    """
    teacher = setup.teacher
    count = min(_WITNESSES, _WITNESSED_NUMBERS // len(teacher.start))
    rows = np.unique(np.linspace(0, len(pool.arguments) - 1, count).astype(int))
    arguments, inputs = pool.arguments[rows], pool.inputs[rows]
    witnesses = {"arguments": arguments, "inputs": inputs, "infeasible": pool.infeasible[: count // 2]}
    content = _behaviour(teacher, arguments, inputs) | {name: values.tolist() for name, values in witnesses.items()}
    if setup.observer is not None:
        content |= {"model": setup.model.to_json(), "slack": setup.goal_margin.tolist()}
        content["last load step"] = setup.last_load_step
    return content


def _behaviour(teacher: AbstractTeacher, arguments: Array, inputs: Array) -> dict[str, Any]:
    plant, (x, p, *_) = teacher.plant, teacher.signature.blocks(arguments)
    parts = {
        "dynamics": (plant.step(x, inputs, p) - plant.states.centre) / plant.states.radius,
        "constraints": plant.constraint_values(x, inputs, p),
        "rate limits": plant.rate_limits / plant.inputs.radius,
        "tolerance": [] if teacher.tolerance is None else np.log(teacher.tolerance),
        "disturbance": teacher.disturbance / plant.states.radius,
        "start box": (np.array([teacher.start.low, teacher.start.high]) - teacher.signature.arguments.centre)
        / teacher.start.radius,
        "goal": teacher.settled(arguments) * 1.0,
    }
    if teacher.watched:
        parts["watched figures"] = expr.evaluate(teacher.watch, x, inputs, p)[0]
    return {name: np.nan_to_num(np.asarray(values, dtype=float)).tolist() for name, values in parts.items()}


def _difference(controller: Controller, labeller: Labeller) -> str | None:
    teacher, saved = labeller.teacher, controller.problem
    if teacher.signature.to_json() != controller.signature.to_json():
        return "its signals, limits or time step"
    certificate = controller.certificate
    if tuple(certificate.watched) != teacher.watched:
        return "its watched figures"
    if tuple(certificate.missions["moving"] if certificate.missions else ()) != teacher.moving:
        return "the parameters that its missions move"
    try:
        arguments = np.reshape(saved["arguments"], (-1, len(teacher.start))).astype(float)
        inputs = np.reshape(saved["inputs"], (len(arguments), len(teacher.plant.inputs))).astype(float)
        witnesses = np.vstack([arguments, *saved["infeasible"]]).astype(float)
        for name, values in _behaviour(teacher, arguments, inputs).items():
            if name == "goal" and not teacher.goal_stated and controller.formula.version < 3:
                values = np.maximum(values, saved[name])  # The default goal now asks more of states with no weight.
            if np.shape(values) != np.shape(saved[name]) or not np.allclose(values, saved[name], rtol=1e-9, atol=1e-7):
                return f"its {name}"
    except (KeyError, TypeError, ValueError) as error:
        raise Error(f"The controller's record of its problem was altered ({error!r}). Restore the original.") from error
    labels = labeller(witnesses)
    # On another machine a solver may tip the other way at one borderline state.
    if np.sum(failed := labels.outcomes[: len(inputs)] == Outcome.FAILED) > 1:
        raise Error(
            f"The teacher fails {locate(teacher.signature, arguments[failed])}, which it once solved: {labels.reason}"
        )
    # Where a limit is only just reached, solvers agree to the square root of their accuracy.
    noise = 1e-3 * teacher.plant.inputs.radius if teacher.tolerance is None else 0.02 * teacher.tolerance
    changed = np.append(
        ~np.all(np.abs(labels.inputs[: len(inputs)] - inputs) <= noise, axis=1),
        labels.outcomes[len(inputs) :] == Outcome.SOLVED,
    )
    if changed.sum() > 1:
        return f"its control law, which answers differently at {changed.sum()} of {len(changed)} recorded states"
    return None


def _setup(controller: Controller, teacher: AbstractTeacher, model: UncertainPlant | None) -> TrialSetup:
    """The setup of the controller's certificate, or the same with another model. The goal stays as it was."""
    shipped = controller.formula.observer
    if shipped is None:
        if model is not None or teacher.model is not None or not teacher.plant.is_ideal:
            raise Error(
                "The controller was made for another problem: it has no observer, and was certified on exact states "
                "with no delay. Distil it again, with model=."
            )
        return TrialSetup(teacher, steps=controller.certificate.steps)
    try:
        saved = UncertainPlant.from_json(controller.problem["model"])
        last_load_step = arrays.count(
            "The last step of a load", controller.problem.get("last load step", 1), most=MAX_STEPS
        )
        margin = np.asarray_chkfinite(controller.problem["slack"], float).reshape(len(teacher.start))
    except (KeyError, TypeError, ValueError) as error:
        raise Error(f"The controller's record of its model was altered ({error!r}). Restore the original.") from error
    setup = TrialSetup(teacher, saved if model is None else model, steps=controller.certificate.steps)
    assert setup.observer is not None
    ours, theirs = ((o.outputs.names, o.parameters.names, o.estimated) for o in (shipped, setup.observer))
    if ours != theirs:
        raise Error(
            "The controller was made for another problem: the model differs in its outputs, or in the parameters that "
            "it draws."
        )
    return setup.changed(goal_margin=margin, last_load_step=last_load_step)


def _steps(value: Any) -> int:
    """A length from the controller's file, which decides how much memory the trials take."""
    return arrays.count("A number of steps in the controller's certificate", value, least=0, most=MAX_STEPS)


def _takeovers(setup: TrialSetup, certificate: Certificate) -> Takeovers:
    """Those that the certificate's claim `accepted` is about."""
    if certificate.takeovers is None:
        return Takeovers(setup, certificate.steps, anywhere=False)
    return Takeovers(setup, _steps(certificate.takeovers.get("steps")), _steps(certificate.takeovers.get("wait")))


def _hostile(setup: TrialSetup, certificate: Certificate) -> HostileRuns:
    """Those that the certificate's claim `guarded` is about."""
    about = certificate.guard or {}
    steps = arrays.count("The steps of the guard's runs in the certificate", about.get("steps"), most=MAX_STEPS)
    return HostileRuns(setup, steps, _steps(about.get("wait")), bool(about.get("changes")))


def verify(
    controller: Controller,
    teacher: AbstractTeacher,
    *,
    model: UncertainPlant | None = None,
    risk: float | None = None,
    check_risk: float | None = None,
    confidence: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Test a controller's claims again, on fresh samples.

    The test has room for ten failures, so it takes more solves than the first one did. The grace and the watched bounds
    are tested as they stand, and the cost is not measured again.

    Args:
        controller: A controller from `distill` or `load`.
        teacher: The teacher that it was distilled from. Its signals, limits, tolerance, disturbance and starts are
            compared with those on record, and so are its dynamics, constraints, goal and law at about 150 states.
        model: An `UncertainPlant` to test on, such as a later fit. By default it is the one that the controller was
            certified on, if any, which its file holds.
        risk: As for `distill`. By default it is that of the controller's certificate.
        check_risk: As for `distill`. By default it keeps its ratio to `risk`.
        confidence: As for `distill`. By default it is that of the controller's certificate.
        seed: The seed of the samples. By default each call draws other ones. No seed repeats the samples of `distill`.
        workers: As for `distill`.
        executor: As for `distill`.
        progress: As for `distill`.

    Returns:
        A new certificate, whose `certified` says whether the claims were confirmed. The controller keeps its own.

    Raises:
        Error: `teacher` is not the problem that the controller was made for.

    Examples:
        >>> gpc.verify(controller, mpc, seed=1, workers=1).certified
        True
    """
    check_teacher(teacher)
    if not isinstance(controller, Controller):
        raise Error(f"verify takes a distilled controller, not {controller!r}.")
    old = controller.certificate
    _steps(old.steps)
    risk = arrays.probability("risk", old.risk if risk is None else risk)
    confidence = arrays.probability("confidence", old.confidence if confidence is None else confidence)
    entropy = None if seed is None else [arrays.count("seed", seed, least=0), 2, int(controller.formula.digest, 16)]
    names = tuple(claim.name for claim in old.claims if claim.name not in (_accepted.NAME, _guarded.NAME))
    risks, doubt, check_doubt = dict.fromkeys(names, risk), 1 - confidence, 0.0
    if old.check_risk is None and check_risk is not None:
        raise Error("This controller has no check, so check_risk has nothing to test. Distil it again to get one.")
    if old.check_risk is not None:
        check_risk = old.check_risk * (risk / old.risk) if check_risk is None else check_risk
        risks[_accepted.NAME], check_doubt = _accepted.stated_check_risk(check_risk) or risk, _accepted.SHARE * doubt
    guard_doubt = 0.0 if controller.formula.guard is None else _guarded.SHARE * check_doubt
    tolerance = np.array([old.tolerance[name] for name in controller.signature.inputs.names if name in old.tolerance])
    design = _claims.TrialDesign.sized(names, risk, doubt - check_doubt, _FAILURES_ALLOWED, old.steps, tolerance)
    bounds = [old.watched[name][kind] for kind in _claims.KINDS for name in old.watched]
    if None in bounds:
        raise Error("This controller's watched figures have no bounds to test, since it did not pass. Distil it again.")
    design = dataclasses.replace(design, curtail=False, grace=old.grace or 0, bounds=np.array(bounds, float))
    arrays.count(f"The number of trials for risk {risk:g}", design.trials, most=_claims.MAX_SOLVES)
    pool = LabelPool(teacher)
    with Progress(progress) as display, Workers(workers=workers, executor=executor) as solvers:
        labeller = Labeller(teacher, solvers, display, budget=_claims.MAX_SOLVES, cache=False, timeout=None)
        with closing(labeller.store):
            if (difference := _difference(controller, labeller)) is not None:
                raise Error(f"The controller was made for another problem: this one differs in {difference}.")
            setup = _setup(controller, teacher, model)
            display.stage(f"Testing {design.trials:,} fresh trials", design.trials)
            results = _claims.run(controller.compiled, design, labeller, np.random.default_rng(entropy), pool, setup)
            claims, about_check = results.claims, {}
            if _accepted.NAME in risks:
                fresh = np.random.default_rng(entropy and [*entropy, 1]).integers(2**63, size=4).tolist()
                tester = _accepted.Tester(_takeovers(setup, old), fresh, solvers, display)
                allowed = max(_FAILURES_ALLOWED, 2 * old.claim(_accepted.NAME).failures)
                tested = tester.trials.test(
                    controller.formula, risks[_accepted.NAME], check_doubt - guard_doubt, allowed
                )
                claims = (*claims, tested.claim)
                about_check = tester.facts(controller.compiled, tested, results.starts, old.steps)
                if controller.formula.guard is not None:
                    trials = _guarded.GuardTester([*fresh, 3], solvers, display).trials(_hostile(setup, old), 1)
                    guarded = trials.test(controller.formula, risk, guard_doubt, _FAILURES_ALLOWED)
                    claims, risks[_guarded.NAME] = (*claims, guarded.claim), risk
    over = [claim for claim in claims if claim.risk_bound > risks[claim.name]]
    refuted = [c.name for c in over if stats.risk_interval(c.failures, c.trials, confidence)[0] > risks[c.name]]
    missed = " and ".join(dict.fromkeys(f"{risks[claim.name]:g}" for claim in over))
    reason = f"Fresh samples do not bound {' and '.join(claim.name for claim in over)} by the risk {missed}"
    reason += (
        f"; they show that {' and '.join(refuted)} exceeds it." if refuted else ", nor do they show that it is higher."
    )
    # The cost is not measured again, so a controller that was too dear stays so.
    dear = old.max_excess is not None and (old.cost is None or old.cost["excess"] > old.max_excess)
    return dataclasses.replace(
        old,
        certified=not over and not dear,
        claims=claims,
        risk=risk,
        confidence=confidence,
        reason=reason if over else old.reason if dear else "",
        **about_check,
        **facts(setup, pool, results, old.steps, design.grace),
    )
