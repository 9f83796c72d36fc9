"""The loop that trains a controller until it passes a test, and the certificate that it ends with."""

from __future__ import annotations

from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from gpcontrol import arrays, stats, storage
from gpcontrol.distillation import _evidence, _trials, _verify
from gpcontrol.distillation._certificate import Certificate, Claim
from gpcontrol.distillation._controller import Controller
from gpcontrol.distillation._labeller import Labeller, OutOfSolvesError
from gpcontrol.distillation._machine import Machine
from gpcontrol.distillation._runs import MAX_STEPS
from gpcontrol.distillation._training import Checkup, Training
from gpcontrol.distillation._trials import MAX_SOLVES
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.mpc import Law
from gpcontrol.native import C_TYPES
from gpcontrol.parallel import Workers
from gpcontrol.plant import Signals
from gpcontrol.progress import Progress

MAX_POINTS = 10_000
_TRAINING_SOLVES = 2500
_MOST_FAILURES_ALLOWED = 8
_PATIENCE = 8
_COST_SOLVES = 1000


class CertificationError(Error):
    """No controller passed within the budget. `controller` is the best attempt, marked uncertified."""

    def __init__(self, message: str, controller: Controller) -> None:
        super().__init__(message)
        self.controller = controller

    def __reduce__(self) -> tuple[type, tuple[str, Controller]]:
        return type(self), (str(self), self.controller)


def distill(
    teacher: Law,
    *,
    risk: float = 1e-3,
    confidence: float = 0.999,
    seed: int = 0,
    precision: str = "float32",
    kernel: Kernel | None = None,
    max_points: int = 1000,
    max_solves: int = 200_000,
    steps: int | None = None,
    whole_run: bool = False,
    training_solves: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    solve_timeout: float | None = None,
    cache: bool = True,
    progress: bool | None = None,
) -> Controller:
    """Fit a small controller to an MPC or a `Teacher`, and certify its compiled code on fresh samples.

    Args:
        risk, confidence: With this confidence, each claim's bad event has a probability of at most `risk`.
        precision: "float32" or "float64", for the C code.
        kernel: A kernel over the argument, in its units. By default each point has its own length scales.
        max_points, max_solves: The budget.
        steps: The length of the runs in the claims. By default, 1.5 times what the slowest training run needs.
        whole_run: Also claim that the error stays within the tolerance at every step of a run. Each step costs a solve.
        training_solves: For a teacher with no tolerance: how many solves to fit on, 2,500 by default. The controller is
            then measured once, and returned whether or not it meets `risk`.
        workers, executor: How many local processes to use (all cores by default), or where else to solve.
        solve_timeout: The seconds after which a worker counts as hung. By default this follows the solves seen.
        cache: Keep solves on disk, so that the same call resumes after it was stopped.
        progress: Show progress on standard error. By default, only on a terminal or in a notebook.

    Raises:
        CertificationError: The budget ended first, or more of it would not help.
    """
    _verify.check_teacher(teacher)
    request = _Request(
        arrays.probability("risk", risk),
        arrays.probability("confidence", confidence),
        arrays.count("seed", seed, least=0),
        precision,
        ("error", "closed_loop", "whole_run") if whole_run else ("error", "closed_loop"),
    )
    max_points = arrays.count("max_points", max_points, most=MAX_POINTS)
    max_solves = arrays.count("max_solves", max_solves, least=30, most=MAX_SOLVES)
    steps = None if steps is None else arrays.count("steps", steps, most=MAX_STEPS)
    timeout = None if solve_timeout is None else arrays.positive("solve_timeout", solve_timeout)
    limit = _training_limit(teacher, training_solves, max_solves, whole_run)
    _check_precision(teacher, precision)
    if kernel is not None:
        if not isinstance(kernel, Kernel):
            raise Error(f"kernel must be built from gpcontrol.kernels, not {kernel!r}.")
        kernel.check(teacher.start.names)
    if (needed := request.design(teacher, 1, 0, 1).trials) > MAX_SOLVES:
        raise Error(f"Risk {risk:g} needs {needed:,} trials, but the limit is {MAX_SOLVES:,} solves. Allow more risk.")

    # One BLAS thread, since the rounding of a product can depend on how many share it.
    with Progress(progress) as display, Workers(workers=workers, executor=executor) as pool, threadpool_limits(1):
        labeller = Labeller(teacher, pool, display, budget=max_solves, cache=cache, timeout=timeout)
        with closing(labeller.store):
            training = Training(labeller, kernel, seed=seed, most_points=max_points, steps=steps, limit=limit)
            training.survey()
            run = _Run(request, training, storage.digest(vars(request), repr(kernel), steps))
            return run.measure() if teacher.tolerance is None else run.certify(max_points)


def _training_limit(teacher: Law, training_solves: int | None, max_solves: int, whole_run: bool) -> int:
    if teacher.tolerance is not None:
        if training_solves is not None:
            raise Error("training_solves is for a teacher with no tolerance. With one, set max_solves.")
        return max_solves
    if whole_run:
        raise Error("whole_run needs a teacher with a tolerance.")
    if training_solves is None:
        return min(_TRAINING_SOLVES, max_solves)
    return arrays.count("training_solves", training_solves, least=30, most=max_solves)


def _check_precision(teacher: Law, precision: str) -> None:
    if precision not in C_TYPES:
        raise Error(f'precision must be "float32" or "float64", not {precision!r}.')
    kind, box = np.finfo(precision), teacher.start + teacher.plant.inputs
    finest = np.append(1e-3 * teacher.start.radius, 1e-3 * teacher.plant.inputs.radius)
    if teacher.tolerance is not None:
        finest[len(teacher.start) :] = teacher.tolerance / 4
    spacing = np.maximum(np.maximum(np.abs(box.low), np.abs(box.high)) * kind.eps, kind.tiny**0.75)
    for i in np.flatnonzero(spacing > finest):
        raise Error(
            f"{precision} is too coarse for {box.names[i]!r}: it has steps of {spacing[i]:.2g} there. "
            'Pass precision="float64", or measure the signal from its operating point and in larger steps.'
        )


@dataclass(frozen=True)
class _Request:
    risk: float
    confidence: float
    seed: int
    precision: str
    claims: tuple[str, ...]

    def design(self, law: Law, attempt: int, allowed: int, steps: int) -> _trials.Design:
        """Attempt `j` may be wrong with 1 / (j (j + 1)) of the doubt that the user allows. These shares sum to 1."""
        doubt = (1 - self.confidence) / (attempt * (attempt + 1))
        return _trials.Design.sized(self.claims, self.risk, doubt, allowed, steps, law.tolerance)


@dataclass(frozen=True)
class _Candidate:
    checkup: Checkup
    machine: Machine | None = None
    results: _trials.Results | None = None
    attempt: int = 0

    @property
    def risk(self) -> float:
        """An estimate, to rank candidates by."""
        if self.results is None or not len(self.results.starts):
            return self.checkup.risk + 1 / self.checkup.trials
        return max((claim.failures + 1) / max(claim.trials, 1) for claim in self.results.claims)


class _Run:
    """Every step is a function of the seed and of earlier labels. So a run that starts again repeats itself from the
    stored solves, with the same attempts and the same samples, up to where it stopped.
    """

    def __init__(self, request: _Request, training: Training, key: str) -> None:
        self.request, self.training, self.key = request, training, key
        self.law, self.labeller = training.law, training.labeller
        self.slowest = 0

    def certify(self, max_points: int) -> Controller:
        training, risk = self.training, self.request.risk
        best = _Candidate(Checkup(training.student, 1, training.pool.arguments[:1], 0, 0, training.pool.failed[:0], 1))
        stalled = trials = unsolved = 0
        try:
            while stalled < (_PATIENCE if training.student.size < max_points else 2):
                checkup = training.check(int(np.ceil(2 / risk)), enough_misses=8)
                self.labeller.progress.say(
                    f"{checkup.student.size} points, {self.labeller.solves:,} solves: {len(checkup.misses)} of "
                    f"{checkup.trials:,} new states missed, {len(checkup.failed_runs)} of {checkup.runs} runs failed"
                )
                candidate = self._attempt(checkup) if checkup.risk <= risk / 2 else _Candidate(checkup)
                if self._passed(candidate):
                    return self._controller(candidate, "")
                stalled = 0 if candidate.risk < 0.9 * best.risk else stalled + 1
                best = candidate if candidate.risk <= best.risk else best
                trials, unsolved = trials + checkup.trials, unsolved + checkup.unsolved
                if stats.risk_interval(unsolved, trials, 0.99)[0] > risk:
                    raise self._failure(
                        best, f"The teacher failed on {unsolved} of {trials:,} states, more than the risk."
                    )
                training.explore()
                training.refit()
        except OutOfSolvesError:
            needed = self.request.design(self.law, 1, 0, 1).trials
            cause = f"The {self.labeller.budget:,} solves ran out; a test alone needs {needed:,} feasible states."
            raise self._failure(best, f"{cause} Raise max_solves to carry on from here, or allow more risk.") from None
        if training.student.size >= max_points:
            raise self._failure(best, f"{max_points} points are not enough. Raise max_points, or the tolerance.")
        raise self._failure(best, f"The last {_PATIENCE} rounds of training brought no gain.")

    def measure(self) -> Controller:
        training = self.training
        checkup = training.check(max(training.batch // 2, 1), enough_misses=training.batch)
        while self.labeller.solves < training.limit:
            training.explore()
            training.refit()
            training.rehearse(training.pool.arguments[: checkup.runs])
        training.refit()
        runs = training.rehearse(training.pool.arguments[: 4 * checkup.runs])
        checkup = Checkup(**vars(checkup) | {"student": training.student, "steps": training.steps or runs.steps_needed})
        candidate = self._attempt(checkup)
        if self._passed(candidate):
            return self._controller(candidate, "")
        if candidate.results is None or len(candidate.results.starts) < candidate.results.design.trials:
            raise self._failure(candidate, "The solves ran out during the test. Raise max_solves, or allow more risk.")
        return self._controller(
            candidate, f"It was measured, and not every bound is within the risk {self.request.risk:g}."
        )

    def _attempt(self, checkup: Checkup) -> _Candidate:
        request, training = self.request, self.training
        machine = Machine(checkup.student.formula(training.pool, request.precision, training.rest))
        digest = machine.formula.digest
        attempt = self.labeller.store.attempt(self.key, digest)
        steps = training.steps or max(checkup.steps, self.slowest)
        # Room for a few failures costs more trials, but spares a good controller from failing by bad luck.
        allowed = min(attempt + len(self.law.plant.inputs) - 1, _MOST_FAILURES_ALLOWED)
        spare = (self.labeller.budget - self.labeller.solves) * training.feasible_share
        while (design := request.design(self.law, attempt, allowed, steps)).trials > 0.9 * spare and allowed:
            allowed -= 1
        self.labeller.progress.stage(f"Test {attempt}: {design.trials:,} fresh trials", design.trials)
        # The samples depend on the controller, so no other controller can have been trained on them.
        rng = np.random.default_rng([request.seed, 1, attempt, int(digest, 16)])
        results = _trials.run(machine, design, self.labeller, rng, training.pool)
        seen = ", ".join(f"{claim.name} {claim.failures} of {claim.trials:,}" for claim in results.claims)
        self.labeller.progress.say(f"Test {attempt}, failures: {seen}")
        candidate = _Candidate(checkup, machine, results, attempt)
        if not self._passed(candidate) and (failed := results.failures["closed_loop"]).any():
            with suppress(OutOfSolvesError):
                runs = training.rehearse(results.starts[failed][:100])
                self.slowest = max(self.slowest, runs.steps_needed)
        return candidate

    def _passed(self, candidate: _Candidate) -> bool:
        return candidate.results is not None and all(
            c.risk_bound <= self.request.risk for c in candidate.results.claims
        )

    def _failure(self, best: _Candidate, cause: str) -> CertificationError:
        pool, box = self.training.pool, self.law.start
        misses, failed_runs = best.checkup.misses, best.checkup.failed_runs
        if best.results is not None:
            solved = np.isfinite(best.results.errors).all(axis=1)
            misses, failed_runs = (
                best.results.starts[best.results.failures[n] & solved] for n in ("error", "closed_loop")
            )
        lines = [cause]
        if len(pool.failed):
            lines.append(f"The teacher failed {_where(box, pool.failed)}: {pool.reason}.")
        if len(misses):
            lines.append(
                f"The error exceeds the tolerance {_where(box, misses)}. If the law jumps there, no continuous "
                "controller can follow it: smooth the law, or keep clear of the place with start=."
            )
        if len(failed_runs):
            lines.append(
                f"Runs break a constraint or do not settle when they start {_where(box, failed_runs)}. Check that the "
                "teacher's own runs do better, and tighten its constraints or allow more steps."
            )
        message = " ".join(lines)
        return CertificationError(f"Not certified. {message}", self._controller(best, message))

    def _controller(self, candidate: _Candidate, reason: str) -> Controller:
        law, request, training, results = self.law, self.request, self.training, candidate.results
        machine = candidate.machine or Machine(
            candidate.checkup.student.formula(training.pool, request.precision, training.rest)
        )
        steps = candidate.checkup.steps if results is None else results.design.steps
        starts = training.pool.arguments if results is None else results.starts
        loops = _evidence.compare(machine, self.labeller, starts, steps, _COST_SOLVES)
        slices = _evidence.slices(self.labeller, training.rest[0])
        seconds = self.labeller.seconds_solving, self.labeller.pace
        tolerance = law.tolerance if results is None else results.tolerance
        untested = tuple(Claim(name, 0, 0, 1.0, request.confidence) for name in request.claims)
        certificate = Certificate(
            certified=not reason,
            points=machine.formula.size,
            solves=self.labeller.solves,
            precision=request.precision,
            claims=untested if results is None else results.claims,
            risk=request.risk,
            confidence=request.confidence,
            attempt=candidate.attempt,
            tolerance=dict(zip(law.plant.inputs.names, np.asarray(tolerance).tolist(), strict=True)),
            measured=law.tolerance is None,
            start=law.start.limits,
            steps=steps,
            goal=law.goal,
            disturbance=dict(zip(law.plant.states.names, law.disturbance.tolist(), strict=True)),
            has_parameters=len(law.plant.parameters) > 0,
            failed_solves=0 if results is None else results.failed_solves,
            unmet_conditions=[c.name for c in law.conditions if not c.holds] if law.conditions else None,
            cost=_evidence.mean_costs(loops),
            reason=reason,
        )
        return Controller(
            machine.formula,
            certificate,
            vectors=machine.record(),
            problem=_verify.describe(law, training.pool),
            evidence=_evidence.Evidence(law, training.rest[0], training.pool, results, loops, slices, *seconds),
        )


def _where(box: Signals, points: arrays.Array) -> str:
    """A few points in words: the box that holds them all, and a typical one."""
    if len(points) == 1:
        return f"at {box.describe(points[0])}"
    spans = zip(box.names, points.min(axis=0), points.max(axis=0), strict=True)
    extent = ", ".join(f"{name} in [{low:.4g}, {high:.4g}]" for name, low, high in spans)
    typical = points[np.argmin(np.sum(((points - np.median(points, axis=0)) / box.radius) ** 2, axis=1))]
    return f"at {len(points)} states with {extent}, such as {box.describe(typical)}"
