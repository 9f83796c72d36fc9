"""Training a controller until it passes a test, and the certificate that this ends with."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gpcontrol import stats
from gpcontrol.distillation import _evidence, _trials, _verify
from gpcontrol.distillation._certificate import Certificate, Claim
from gpcontrol.distillation._controller import Controller
from gpcontrol.distillation._labeller import OutOfSolvesError
from gpcontrol.distillation._machine import Machine
from gpcontrol.distillation._training import REHEARSALS, Checkup, Training
from gpcontrol.errors import Error
from gpcontrol.mpc import Law

_MOST_LUCK, _MOST_FAILURES = 5, 300
_PATIENCE = 8
_COST_SOLVES = 1000


class CertificationError(Error):
    """No controller passed within the budget. `controller` is the best attempt, marked uncertified."""

    def __init__(self, message: str, controller: Controller) -> None:
        super().__init__(message)
        self.controller = controller

    def __reduce__(self) -> tuple[type, tuple[str, Controller]]:
        return type(self), (str(self), self.controller)


@dataclass(frozen=True)
class Request:
    """What the user asked to have certified."""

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
            return self.checkup.risk + 1 / max(self.checkup.trials, 1)
        return max((claim.failures + 1) / max(claim.trials, 1) for claim in self.results.claims)


class Attempts:
    """Every step is a function of the seed and of earlier labels. So a run that starts again repeats itself from the
    stored solves, with the same attempts and the same samples, up to where it stopped.
    """

    def __init__(self, request: Request, training: Training, key: str) -> None:
        self.request, self.training, self.key = request, training, key
        self.law, self.labeller = training.law, training.labeller
        self.slowest = self.attempts = 0

    def certify(self, max_points: int) -> Controller:
        training, risk = self.training, self.request.risk
        best = _Candidate(training.unchecked(1))
        stalled = trials = unsolved = 0
        try:
            while stalled < (_PATIENCE if training.student.size < max_points else 2):
                checkup = training.check(max(int(np.ceil(2 / risk)), training.batch // 3))
                self.labeller.progress.say(
                    f"{checkup.student.size} points, {self.labeller.solves:,} solves: {len(checkup.misses)} of "
                    f"{checkup.trials:,} new states missed, {len(checkup.failed_runs)} of {checkup.runs} runs failed"
                )
                allowed = self._allowance(checkup.risk)
                candidate = _Candidate(checkup) if allowed is None else self._attempt(checkup, allowed)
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
        starts = training.pool.arguments[:REHEARSALS]
        while self.labeller.solves < training.limit:
            training.rehearse(starts)
            training.explore()
            training.refit()
        checkup = training.unchecked(training.rehearse(starts).steps_needed)
        candidate = self._attempt(checkup, len(self.law.plant.inputs) - 1)
        if self._passed(candidate):
            return self._controller(candidate, "")
        if candidate.results is None or len(candidate.results.starts) < candidate.results.design.trials:
            raise self._failure(candidate, "The solves ran out during the test. Raise max_solves, or allow more risk.")
        return self._controller(
            candidate, f"It was measured, and not every bound is within the risk {self.request.risk:g}."
        )

    def _allowance(self, estimate: float) -> int | None:
        """How many failures a test should allow a controller whose risk seems to be `estimate`. None if it is too soon.

        Each one allowed costs more trials, so a long test is worth it only once training has cost as much.
        """
        risk, number, share = self.request.risk, self.attempts + 1, self.training.feasible_share
        spare = 0.9 * share * (self.labeller.budget - self.labeller.solves)

        def trials(allowed: int) -> int:
            return self.request.design(self.law, number, allowed, 1).trials

        usual = next((allowed for allowed in range(min(number, _MOST_LUCK), 0, -1) if trials(allowed) <= spare), 0)
        for allowed in range(usual, _MOST_FAILURES if estimate < risk else 0):
            if trials(allowed) > min(spare, share * self.labeller.solves / 2):
                break
            if (expected := estimate * trials(allowed)) + 2 * np.sqrt(expected) <= allowed:
                return allowed
        return usual if estimate <= risk / 2 else None

    def _attempt(self, checkup: Checkup, allowed: int) -> _Candidate:
        request, training = self.request, self.training
        machine = Machine(checkup.student.formula(training.pool, request.precision, training.rest))
        digest = machine.formula.digest
        attempt = self.attempts = self.labeller.store.attempt(self.key, digest)
        steps = training.steps or max(checkup.steps, self.slowest)
        design = request.design(self.law, attempt, allowed, steps)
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
            lines.append(f"The teacher failed {box.locate(pool.failed)}: {pool.reason}.")
        if len(misses):
            lines.append(
                f"The error exceeds the tolerance {box.locate(misses)}. If the law jumps there, no continuous "
                "controller can follow it: smooth the law, or keep clear of the place with start=."
            )
        if len(failed_runs):
            lines.append(
                f"Runs break a constraint or do not settle when they start {box.locate(failed_runs)}. Check that the "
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
            failed_at={} if results is None else results.places(law.start),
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
