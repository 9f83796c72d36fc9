"""How a distillation ends: the controller with its certificate, or the reason why there is none."""

from __future__ import annotations

import numpy as np

from gpcontrol import stats, storage
from gpcontrol.arrays import Array
from gpcontrol.certification import _accepted, _evidence, _guarded, _verify
from gpcontrol.certification._attempts import Attempts, Candidate
from gpcontrol.certification._diagnosis import Diagnosis, diagnose
from gpcontrol.certification._facts import between_samples, facts
from gpcontrol.certification._fresh_trials import Tested
from gpcontrol.certification._hostile import HostileRuns
from gpcontrol.certification._jumps import jump
from gpcontrol.certification._takeovers import Takeovers
from gpcontrol.controller import Certificate, Claim, CompiledFormula, Controller
from gpcontrol.errors import Error
from gpcontrol.trials import describe, locate

# The solves spent on comparing costs: few where the cost differs little or is beside the point, and otherwise this many
# for each trial of the test, up to a limit. Missions are long, and get that many at once.
_FEW_SOLVES, _SOLVES_PER_TRIAL, _MOST_SOLVES = 1000, 5, 5000
# Without a tolerance, a change of this many half-ranges counts as a jump of the law.
_JUMP = 0.03


class _Unfinished(BaseException):
    def __init__(self, message: str, controller: Controller) -> None:
        super().__init__(message)
        self.controller = controller

    def __reduce__(self) -> tuple[type, tuple[str, Controller]]:
        return type(self), (str(self), self.controller)


class CertificationError(_Unfinished, Error):
    """No controller passed its tests. This is an `Error`, and its message says what failed and what may help.

    Attributes:
        controller: The best attempt, whose certificate says that it is not certified.
    """


class Interrupted(_Unfinished, KeyboardInterrupt):
    """Ctrl-C stopped a distillation. This is a `KeyboardInterrupt`.

    Attributes:
        controller: The best attempt so far. It is not certified, unless it had already passed.
    """


class Verdict:
    """Turns the candidates of `attempts` into what the user gets."""

    def __init__(self, attempts: Attempts, check_risk: float | None = None) -> None:
        self._attempts, self._labeller, self._pool = attempts, attempts.labeller, attempts.pool
        self._teacher = attempts.teacher
        self._diagnosis: Diagnosis | None = None
        self._stated_risk, self._check_risk = check_risk, check_risk or attempts.request.risk / 10
        self._check: Tested | None = None
        self._guard: _guarded.Guarded | None = None
        self._compared: tuple[Candidate, dict[str, _evidence.Loops]] | None = None

    def certified(self, candidate: Candidate) -> Controller:
        """Compare the cost of a candidate that has passed its test, give it a check and any guard, and test those."""
        self._attempts.best, request = candidate, self._attempts.request
        assert candidate.compiled is not None
        if message := self._too_dear(candidate):
            raise CertificationError(f"Not certified. {message}", self._controller(candidate, message))
        otherwise = request.risk if self._stated_risk is None else None
        doubt = _accepted.SHARE * request.doubt(candidate.attempt)
        guard_doubt, tester = _guarded.SHARE * doubt * request.guard, self._tester(candidate)
        self._check = tester.certify(candidate.compiled, self._check_risk, doubt - guard_doubt, otherwise=otherwise)
        if self._check.passed and request.guard:
            hostile = HostileRuns.after(self._attempts.setup, self._attempts.timed(candidate).steps)
            guard_tester = _guarded.GuardTester([*tester.entropy, 0, 3], tester.workers, tester.progress)
            self._guard = guard_tester.certify(hostile, self._check.formula, request.risk, guard_doubt)
            message = "" if self._guard.tested.passed else f"{self._guard.fault} The other claims passed."
        elif not self._check.passed and self._stated_risk is not None:
            message = f"{_accepted.fault(self._check)} The other claims passed. Raise check_risk, or leave it out."
        elif request.guard:
            message = f"{_accepted.fault(self._check)} A guard needs the check. Allow more risk, or leave guard out."
        if message:
            raise CertificationError(f"Not certified. {message}", self._controller(candidate, message))
        return self._controller(candidate, "")

    def _too_dear(self, candidate: Candidate) -> str:
        if (most := self._attempts.request.max_excess) is None:
            return ""
        assert candidate.compiled is not None
        if (cost := _evidence.mean_costs(self._loops(candidate, candidate.compiled, _MOST_SOLVES))) is None:
            return (
                f"max_excess={most:g} needs the teacher's cost, which could not be measured: too few solves were left, "
                "or the teacher's own runs break a limit or cost nothing. Raise max_solves, or leave max_excess out."
            )
        if cost["excess"] <= most:
            return ""
        return (
            f"Its runs passed the test, but cost {cost['excess']:.2%} more than the teacher's, and max_excess is "
            f"{most:g}. Raise max_points, narrow start= or the missions, or allow a larger max_excess."
        )

    def _loops(self, candidate: Candidate, compiled: CompiledFormula, solves: int) -> dict[str, _evidence.Loops]:
        """A candidate's cost is measured once, so that the figure which is printed is the one that was judged."""
        if self._compared is None or self._compared[0] is not candidate:
            setup, steps = self._attempts.setup, self._attempts.timed(candidate).steps
            loops = _evidence.compare(compiled, setup, self._labeller, self._feasible(candidate), steps, solves)
            self._compared = candidate, loops
        return self._compared[1]

    def _feasible(self, candidate: Candidate) -> Array:
        results = candidate.results
        return self._pool.arguments if results is None or not len(results.starts) else results.starts

    def _tester(self, candidate: Candidate) -> _accepted.Tester:
        """Its samples depend on the controller and the risk, so nothing else was trained or tested on them."""
        attempts, labeller, candidate = self._attempts, self._labeller, self._attempts.timed(candidate)
        test = storage.digest(candidate.formula.digest, candidate.steps, self._check_risk)
        entropy = [attempts.request.seed, 6, candidate.attempt, int(test, 16)]
        takeovers = Takeovers.after(attempts.setup, candidate.steps, candidate.grace)
        return _accepted.Tester(takeovers, entropy, labeller.workers, labeller.progress)

    def interrupted(self, candidate: Candidate) -> Interrupted:
        """This asks for no more solves, so that it is quick."""
        self._labeller.budget = self._labeller.solves
        message = "It was interrupted. The same call resumes from what was stored."
        last = (self._guard and self._guard.tested) if self._attempts.request.guard else self._check
        reason = "" if last is not None and last.passed else message
        return Interrupted(message, self._controller(candidate, reason))

    def teacher_is_at_fault(self, seen: Candidate) -> bool:
        """Whether the problem as it is stated keeps any controller from passing. That is looked into at most once."""
        if seen.failure_share <= self._attempts.request.risk / 2:
            return False
        self._diagnosis = self._diagnosis or diagnose(self._attempts, seen)
        return self._diagnosis.final

    def require_answers(self, unsolved: int, trials: int) -> None:
        """Give up on a teacher whose solves alone fail more often than the risk allows."""
        if trials and stats.risk_interval(unsolved, trials, 0.99)[0] > self._attempts.request.risk:
            raise self.failure(f"The teacher failed on {unsolved} of {trials:,} states, more than the risk.")

    def out_of_solves(self) -> Error:
        attempts = self._attempts
        steps = 1 if attempts.best is None else attempts.best.steps
        needed = attempts.request.design(self._teacher, attempts.made + 1, 0, steps).solves(self._pool.feasible_share)
        cause = f"The {self._labeller.budget:,} solves ran out; a test alone needs about {needed:,}."
        remedy = "Raise max_solves, or allow more risk."
        return Error(f"{cause} {remedy}") if attempts.best is None else self.failure(cause, remedy)

    def failure(self, cause: str, remedy: str = "") -> CertificationError:
        """Say what ended the run, and what went wrong where. The `remedy` is dropped if the teacher is the obstacle."""
        teacher, pool, best = self._teacher, self._pool, self._attempts.best
        assert best is not None
        signature, lines = teacher.signature, [cause]
        if len(pool.failed):
            lines.append(f"The teacher failed {locate(signature, pool.failed)}: {pool.reason}.")
        if len(best.misses):
            lines.append(f"The error exceeds the tolerance {locate(signature, best.misses)}.")
            sizes = _JUMP * teacher.plant.inputs.radius if teacher.tolerance is None else teacher.tolerance
            if (place := jump(self._labeller, pool, best.misses, sizes)) is not None:
                lines.append(
                    f"The law jumps at {describe(signature, place)}, and no continuous controller can follow that: "
                    'smooth the law, keep clear of the place with start=, or pass match="runs".'
                )
        if len(best.failed_runs):
            lines.append(f"{self._misconduct(best)} when they start {locate(signature, best.failed_runs)}.")
            self.teacher_is_at_fault(best)
            if self._diagnosis and self._diagnosis.words:
                lines.append(self._diagnosis.words)
                remedy = "" if self._diagnosis.final else remedy
        message = " ".join([*lines, remedy]).strip()
        return CertificationError(f"Not certified. {message}", self._controller(best, message))

    def _misconduct(self, candidate: Candidate) -> str:
        setup, grace = self._attempts.setup, self._attempts.timed(candidate).grace
        if not setup.has_grace:
            return "Runs break a constraint or do not settle"
        longest = ", beyond which the goal would mean nothing," if grace == setup.longest_grace else ""
        return f"Missions break a constraint, or are outside the goal for more than {grace:,} steps in a row{longest}"

    def _controller(self, candidate: Candidate, reason: str) -> Controller:
        attempts, labeller, pool, teacher = self._attempts, self._labeller, self._pool, self._teacher
        request, setup, results, timed = attempts.request, attempts.setup, candidate.results, attempts.timed(candidate)
        compiled, starts = candidate.compiled or attempts.compile(timed), self._feasible(candidate)
        training_solves = candidate.training_solves or attempts.training_solves
        solves = _MOST_SOLVES if teacher.mission_steps else _SOLVES_PER_TRIAL * len(starts)
        solves *= request.match == "runs" and not reason
        loops = self._loops(candidate, compiled, min(max(solves, _FEW_SOLVES), _MOST_SOLVES))
        rest = _evidence.focus(teacher, pool)
        slices = _evidence.slices(labeller, rest) if request.match == "inputs" else None
        tolerance = request.tolerance(teacher) if results is None else results.tolerance
        sizes = [] if tolerance is None else np.asarray(tolerance).tolist()
        untested = tuple(Claim(name, 0, 0, 1.0, request.confidence) for name in request.claims)
        claims, tester = untested if results is None else results.claims, self._tester(candidate)
        check = self._check or tester.untested(compiled, self._check_risk, request.confidence)
        if reason or check.passed:
            compiled, claims = CompiledFormula(check.formula), (*claims, check.claim)
            about_check = tester.facts(compiled, check, starts, timed.steps)
        else:  # Nobody asked for it, and a check that ships with a certificate must be one that passed.
            about_check = {"unchecked": _accepted.fault(check)}
        cases = {}
        if (guard := self._guard) is not None:
            compiled, claims = CompiledFormula(guard.tested.formula), (*claims, guard.tested.claim)
            about_check, cases = about_check | {"guard": guard.facts}, {"guards": guard.cases}
        certificate = Certificate(
            certified=not reason,
            match=request.match,
            points=compiled.formula.size,
            solves=labeller.solves,
            training_solves=training_solves,
            precision=request.precision,
            claims=claims,
            risk=request.risk,
            confidence=request.confidence,
            attempt=candidate.attempt,
            tolerance=dict(zip(teacher.plant.inputs.names, sizes, strict=False)),
            measured=request.tolerance(teacher) is None,
            cost=_evidence.mean_costs(loops),
            max_excess=request.max_excess,
            between=between_samples(setup, compiled, timed.steps),
            reason=reason,
            **about_check,
            **facts(setup, pool, results, timed.steps, timed.grace),
        )
        evidence = _evidence.Evidence(
            teacher, rest, pool, results, loops, slices, labeller.seconds_solving, labeller.pace
        )
        problem = _verify.record(setup, pool)
        vectors = compiled.record() | cases
        return Controller(compiled.formula, certificate, vectors=vectors, problem=problem, evidence=evidence)
