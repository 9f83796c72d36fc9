"""Training a controller until it passes a test, and the certificate that this ends with."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol import stats, storage
from gpcontrol.controller import Certificate, Claim, CompiledFormula, Controller
from gpcontrol.distillation import _diagnosis, _evidence, _trials, _verify
from gpcontrol.distillation._labeller import OutOfSolvesError
from gpcontrol.distillation._store import Ledger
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

    @property
    def checkup_trials(self) -> int:
        """The fewest new starts on which training can see whether a controller is worth a test."""
        return int(np.ceil(2 / self.risk))

    def design(self, law: Law, attempt: int, allowed: int, steps: int) -> _trials.Design:
        """Attempt `j` may be wrong with 1 / (j (j + 1)) of the doubt that the user allows. These shares sum to 1."""
        doubt = (1 - self.confidence) / (attempt * (attempt + 1))
        return _trials.Design.sized(self.claims, self.risk, doubt, allowed, steps, law.tolerance)


@dataclass(frozen=True)
class _Candidate:
    checkup: Checkup
    machine: CompiledFormula | None = None
    results: _trials.Results | None = None
    attempt: int = 0

    @property
    def risk(self) -> float:
        """An estimate, to rank candidates by."""
        if self.results is None or not len(self.results.starts):
            return self.checkup.risk + 1 / max(self.checkup.trials, 1)
        return max((claim.failures + 1) / max(claim.trials, 1) for claim in self.results.claims)

    @property
    def seen(self) -> Checkup:
        """The latest news of it: its test if it had one, or else its checkup."""
        if self.results is None:
            return self.checkup
        starts, solved = self.results.starts, np.isfinite(self.results.errors).all(axis=1)
        misses, failed = (starts[self.results.failures[name] & solved] for name in ("error", "closed_loop"))
        trials, steps = len(starts), self.results.design.steps
        return Checkup(self.checkup.student, trials, misses, int(np.sum(~solved)), trials, failed, steps)


class Attempts:
    """Every step is a function of the seed and of earlier labels. So a run that starts again repeats itself from the
    stored solves, with the same attempts and the same samples, up to where it stopped.
    """

    def __init__(self, request: Request, training: Training, ledger: Ledger) -> None:
        self.request, self.training, self.ledger = request, training, ledger
        self.law, self.labeller = training.law, training.labeller
        self.slowest = self.attempts = 0
        self._own_runs: _diagnosis.OwnRuns | None = None

    def certify(self, max_points: int) -> Controller:
        training, risk = self.training, self.request.risk
        best = _Candidate(training.unchecked(1))
        stalled = trials = unsolved = 0
        try:
            while stalled < (2 if training.student.fills(max_points) else _PATIENCE):
                checkup = training.check(max(self.request.checkup_trials, training.batch // 3))
                self.labeller.progress.say(
                    f"{checkup.student.size} points, {self.labeller.solves:,} solves: {len(checkup.misses)} of "
                    f"{checkup.trials:,} new states missed, {len(checkup.failed_runs)} of {checkup.runs} runs failed"
                )
                allowed = self._allowance(checkup.risk)
                candidate = _Candidate(checkup) if allowed is None else self._attempt(checkup, allowed, allowed)
                if self._passed(candidate):
                    return self._controller(candidate, "")
                stalled = 0 if candidate.risk < 0.9 * best.risk else stalled + 1
                best = candidate if candidate.risk <= best.risk else best
                if allowed is not None and candidate.results is None:
                    raise OutOfSolvesError
                trials, unsolved = trials + checkup.trials, unsolved + checkup.unsolved
                if stats.risk_interval(unsolved, trials, 0.99)[0] > risk:
                    raise self._failure(
                        best, f"The teacher failed on {unsolved} of {trials:,} states, more than the risk."
                    )
                if self.labeller.solves > self.labeller.budget / 3:  # Once they have run out, it is too late to ask.
                    self._teacher_is_at_fault(candidate.seen)
                training.explore()
                training.refit()
        except OutOfSolvesError:
            raise self._out_of_solves(best) from None
        if training.student.fills(max_points):
            cause = f"max_points={max_points} leaves no room for more points."
            raise self._failure(best, cause, "Raise max_points, or the tolerance.")
        cause = f"The last {_PATIENCE} rounds of training brought no gain."
        raise self._failure(best, cause, "Allow more risk, or keep clear of those places with start=.")

    def measure(self) -> Controller:
        training = self.training
        starts = training.pool.arguments[:REHEARSALS]
        while self.labeller.solves < training.limit:
            training.rehearse(starts)
            training.explore()
            training.refit()
        checkup = training.unchecked(training.rehearse(starts).steps_needed)
        candidate = self._attempt(checkup, *self._room_to_measure())
        if self._passed(candidate):
            return self._controller(candidate, "")
        if candidate.results is None or not candidate.results.complete:
            raise self._out_of_solves(candidate)
        cause = f"It was measured, and not every bound is within the risk {self.request.risk:g}."
        return self._failure(candidate, cause).controller

    def _room_to_measure(self) -> tuple[int, int]:
        """The failures to size a measuring test for, and the rank of its error bound.

        The rank has room for as many failed solves as training gives reason to expect. The test is lengthened to keep
        that rank within the risk, if a few more failures' worth will do.
        """
        pool, support = self.training.pool, len(self.law.plant.inputs) - 1
        rate = len(pool.failed) / (len(pool.failed) + len(pool.arguments))

        def rank(allowed: int) -> int:
            expected = rate * self._length(allowed)
            return support + int(np.ceil(expected + 3 * np.sqrt(expected)))

        enough = (
            k for k in range(support, support + 2 * _MOST_LUCK) if rank(k) <= k and self._length(k) <= self._spare
        )
        allowed = next(enough, support)
        return allowed, max(allowed, rank(allowed))

    def _length(self, allowed: int) -> int:
        """The length of the next test, if it allows this many failures."""
        return self.request.design(self.law, self.attempts + 1, allowed, 1).trials

    @property
    def _spare(self) -> float:
        """The trials that the rest of the budget will surely pay for."""
        return 0.9 * self.training.pool.feasible_share * (self.labeller.budget - self.labeller.solves)

    def _allowance(self, estimate: float) -> int | None:
        """How many failures a test should allow a controller whose risk seems to be `estimate`. None if it is too soon.

        Each one allowed costs more trials, so a long test is worth it only once training has cost as much.
        """
        risk, number, share = self.request.risk, self.attempts + 1, self.training.pool.feasible_share
        spare, trials = self._spare, self._length
        usual = next((allowed for allowed in range(min(number, _MOST_LUCK), 0, -1) if trials(allowed) <= spare), 0)
        for allowed in range(usual, _MOST_FAILURES if estimate < risk else 0):
            if trials(allowed) > min(spare, share * self.labeller.solves / 2):
                break
            if (expected := estimate * trials(allowed)) + 2 * np.sqrt(expected) <= allowed:
                return allowed
        return usual if estimate <= risk / 2 else None

    def _attempt(self, checkup: Checkup, allowed: int, rank: int) -> _Candidate:
        """Test a student, with trials enough for `allowed` failures. `rank` differs only for a bound that is measured.

        An attempt is one controller under one design. Repeating it is free, as long as it comes out no better. One that
        the budget cannot pay for is not begun, and has no results.
        """
        request, training = self.request, self.training
        steps = training.steps or max(checkup.steps, self.slowest)
        cost = request.design(self.law, self.attempts + 1, allowed, steps).solves(1.0)
        if self.labeller.solves + cost > self.labeller.budget:
            return _Candidate(checkup)
        machine = CompiledFormula(checkup.student.formula(training.pool, request.precision, training.rest))
        test = storage.digest(machine.formula.digest, vars(request), allowed, rank, steps)
        attempt = self.attempts = self.ledger.number(test)
        design = replace(request.design(self.law, attempt, allowed, steps), allowed=rank)
        self.labeller.progress.stage(f"Test {attempt}: {design.trials:,} fresh trials", design.trials)
        # The samples depend on the controller and the design, so nothing else was trained or tested on them.
        rng = np.random.default_rng([request.seed, 1, attempt, int(test, 16)])
        results = _trials.run(machine, design, self.labeller, rng, training.pool)
        failures = max(claim.failures for claim in results.claims)
        if self.ledger.record(attempt, failures) > failures and results.complete:
            self.ledger.retire(attempt)  # Solves that once failed have answered, which gave it a second chance.
            return self._attempt(checkup, allowed, rank)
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

    def _teacher_is_at_fault(self, seen: Checkup) -> bool:
        """Whether the teacher's own runs fail too often for any copy of it to pass. It is asked at most once."""
        harmless = self.request.risk / 2
        if self._own_runs is None and seen.shares[1] > harmless:
            solves = (self.labeller.budget - self.labeller.solves) // 2
            if found := _diagnosis.own_runs(self.labeller, seen.failed_runs, seen.steps, solves):
                self._own_runs = found._replace(share=found.share * seen.shares[1])
        return self._own_runs is not None and min(self._own_runs.share, seen.shares[1]) > harmless

    def _out_of_solves(self, best: _Candidate) -> CertificationError:
        design = self.request.design(self.law, self.attempts + 1, 0, best.seen.steps)
        needed = design.solves(self.training.pool.feasible_share)
        cause = f"The {self.labeller.budget:,} solves ran out; a test alone needs about {needed:,}."
        return self._failure(best, cause, "Raise max_solves, or allow more risk.")

    def _failure(self, best: _Candidate, cause: str, remedy: str = "") -> CertificationError:
        """Say what ended the run, and what went wrong where. The `remedy` is dropped if the teacher is the obstacle."""
        pool, box, seen = self.training.pool, self.law.start, best.seen
        lines = [cause]
        if len(pool.failed):
            lines.append(f"The teacher failed {box.locate(pool.failed)}: {pool.reason}.")
        if len(seen.misses):
            lines.append(f"The error exceeds the tolerance {box.locate(seen.misses)}.")
            if (place := _diagnosis.jump(self.labeller, pool, seen.misses, seen.student.scale)) is not None:
                lines.append(
                    f"The law jumps at {box.describe(place)}, and no continuous controller can follow that: smooth "
                    "the law, or keep clear of the place with start=."
                )
        if len(seen.failed_runs):
            lines.append(f"Runs break a constraint or do not settle when they start {box.locate(seen.failed_runs)}.")
            if self._teacher_is_at_fault(seen) and self._own_runs:
                remedy = self._own_runs.words
            elif self._own_runs and not self._own_runs.share:
                lines.append(self._own_runs.words)
        message = " ".join([*lines, remedy]).strip()
        return CertificationError(f"Not certified. {message}", self._controller(best, message))

    def _controller(self, candidate: _Candidate, reason: str) -> Controller:
        law, request, training, results = self.law, self.request, self.training, candidate.results
        machine = candidate.machine or CompiledFormula(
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
            steps=steps,
            cost=_evidence.mean_costs(loops),
            reason=reason,
            **_trials.facts(law, training.pool, results),
        )
        return Controller(
            machine.formula,
            certificate,
            vectors=machine.record(),
            problem=_verify.describe(law, training.pool),
            evidence=_evidence.Evidence(law, training.rest[0], training.pool, results, loops, slices, *seconds),
        )
