"""Linear controllers that are put through certification with no training."""

import numpy as np
from formulas import formula_of

import gpcontrol as gpc
from gpcontrol.certification import Attempts, Candidate, Request, Verdict, watched_claims
from gpcontrol.controller import Polynomial, Projection, RidgeLaw
from gpcontrol.parallel import Workers
from gpcontrol.progress import Progress
from gpcontrol.trials import Labeller, LabelPool, Ledger, TrialSetup, survey, with_goal_margin


def linear(teacher, gain, offset=0.0):
    """The formula `gain @ (states, parameters) + offset`, for parameters whose limits are centred on zero."""
    signature, gain = teacher.signature, np.atleast_2d(gain)
    nx, nu, count = len(signature.states), len(signature.inputs), len(signature.parameters)
    later = len(signature.places["preview"])
    features = len(signature.arguments) - later + bool(later)
    output = np.zeros((nu, features + 9))
    output[:, : gain.shape[1]] = gain
    rest = Polynomial(np.zeros((1, count)), np.append(np.zeros(nx), np.full(nu, offset))[None])
    projection = Projection(np.eye(1, later), np.ones(later), np.full(1, 1e3), 1e6) if later else None
    law = RidgeLaw(signature, rest, np.ones(features), (np.zeros((8, features + 1)), output), False, projection)
    return formula_of(teacher.plant, law)


def linear_teacher(plant, gain, **options):
    """With the same law, which reads no preview."""
    gain, box = np.atleast_2d(gain), plant.inputs
    return gpc.Teacher(lambda a: np.clip(gain @ a[: gain.shape[1]], box.low, box.high), plant, **options)


def labeller_of(teacher):
    return Labeller(teacher, Workers(workers=1), Progress(False), budget=10**8, cache=False, timeout=None)


def setup_of(teacher, model=None, risk=0.05, **options):
    return with_goal_margin(TrialSetup(teacher, model, **options), labeller_of(teacher), risk, np.random.default_rng(0))


def attempts_on(setup, *, risk=0.05, confidence=0.9, seed=0, max_excess=None):
    teacher, labeller, pool = setup.teacher, labeller_of(setup.teacher), LabelPool(setup.teacher)
    claims = ("error", "closed_loop", *watched_claims(teacher.watched))
    survey(labeller, pool, 20, 200, np.random.default_rng(0))
    request = Request(risk, confidence, seed, "float32", claims, "runs", max_excess)
    return Attempts(request, setup, labeller, pool, Ledger(None, ""))


def certify(setup, formula, steps, *, allowed=2, check_risk=None, **options):
    """The controller, or a `CertificationError` that says why there is none."""
    attempts = attempts_on(setup, **options)
    attempts.best = attempts.test(Candidate.unchecked(formula, steps), allowed, allowed)
    verdict = Verdict(attempts, check_risk)
    if not attempts.passed(attempts.best):
        raise verdict.failure("It failed its test.")
    return verdict.certified(attempts.best)
