"""How a distillation ends: the controller with its certificate, or the reason why there is none."""

from __future__ import annotations

import numpy as np

from gpcontrol import stats, storage
from gpcontrol.certification import _accepted, _claims, _diagnosis, _evidence, _verify
from gpcontrol.certification._attempts import Attempts, Candidate
from gpcontrol.certification._blind_start import blind_start
from gpcontrol.controller import Certificate, Claim, CompiledFormula, Controller
from gpcontrol.errors import Error

# The solves spent on comparing costs: few where the cost differs little or is beside the point, and otherwise this many
# for each trial of the test, up to a limit.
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
    """No controller passed within the budget. `controller` is the best attempt, marked uncertified."""


class Interrupted(_Unfinished, KeyboardInterrupt):
    """Ctrl-C stopped a distillation. `controller` is the best attempt so far, uncertified unless it had passed."""


class Verdict:
    """Turns the candidates of `attempts` into what the user gets."""

    def __init__(self, attempts: Attempts, check_risk: float | None = None) -> None:
        self._attempts, self._labeller, self._pool, self._teacher = (
            attempts,
            attempts.labeller,
            attempts.pool,
            attempts.teacher,
        )
        self._own_runs: _diagnosis.OwnRuns | None = None
        self._stated_risk, self._check_risk = check_risk, check_risk or attempts.request.risk / 10
        self._check: _accepted.Tested | None = None

    def certified(self, candidate: Candidate) -> Controller:
        """Give a candidate that has passed its test a check, and test that too."""
        self._attempts.best, request = candidate, self._attempts.request
        assert candidate.compiled is not None
        otherwise = request.risk if self._stated_risk is None else None
        doubt = _accepted.SHARE * request.doubt(candidate.attempt)
        self._check = self._tester(candidate).certify(candidate.compiled, self._check_risk, doubt, otherwise=otherwise)
        if self._check.passed or self._stated_risk is None:
            return self._controller(candidate, "")
        message = f"{self._check.fault(self._teacher)} The other claims passed. Raise check_risk, or leave it out."
        raise CertificationError(f"Not certified. {message}", self._controller(candidate, message))

    def _tester(self, candidate: Candidate) -> _accepted.Tester:
        """Its samples depend on the controller and the risk, so nothing else was trained or tested on them."""
        attempts, labeller = self._attempts, self._labeller
        test = storage.digest(candidate.formula.digest, candidate.steps, self._check_risk)
        entropy = [attempts.request.seed, 6, candidate.attempt, int(test, 16)]
        return _accepted.Tester(attempts.setup, candidate.steps, entropy, labeller.workers, labeller.progress)

    def interrupted(self, candidate: Candidate) -> Interrupted:
        """This asks for no more solves, so that it is quick."""
        self._labeller.budget = self._labeller.solves
        message = "It was interrupted. The same call resumes from what was stored."
        reason = "" if self._check is not None and self._check.passed else message
        return Interrupted(message, self._controller(candidate, reason))

    def teacher_is_at_fault(self, seen: Candidate) -> bool:
        """Whether the teacher's own runs fail too often for any copy of it to pass. It is asked at most once."""
        harmless, labeller = self._attempts.request.risk / 2, self._labeller
        if self._own_runs is None and seen.failure_share > harmless:
            solves = labeller.spare // 2
            found = None
            if (setup := self._attempts.setup).observer is not None:
                found = blind_start(setup, labeller, seen.formula, seen.steps, self._attempts.request.risk)
            if found := found or _diagnosis.own_runs(labeller, seen.failed_runs, seen.steps, solves):
                self._own_runs = found._replace(share=found.share * seen.failure_share)
        return self._own_runs is not None and min(self._own_runs.share, seen.failure_share) > harmless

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
        box, lines = teacher.start, [cause]
        if len(pool.failed):
            lines.append(f"The teacher failed {box.locate(pool.failed)}: {pool.reason}.")
        if len(best.misses):
            lines.append(f"The error exceeds the tolerance {box.locate(best.misses)}.")
            sizes = _JUMP * teacher.plant.inputs.radius if teacher.tolerance is None else teacher.tolerance
            if (place := _diagnosis.jump(self._labeller, pool, best.misses, sizes)) is not None:
                lines.append(
                    f"The law jumps at {box.describe(place)}, and no continuous controller can follow that: smooth "
                    'the law, keep clear of the place with start=, or pass match="runs".'
                )
        if len(best.failed_runs):
            lines.append(f"Runs break a constraint or do not settle when they start {box.locate(best.failed_runs)}.")
            if self.teacher_is_at_fault(best) and self._own_runs:
                remedy = self._own_runs.words
            elif self._own_runs and not self._own_runs.share:
                lines.append(self._own_runs.words)
        message = " ".join([*lines, remedy]).strip()
        return CertificationError(f"Not certified. {message}", self._controller(best, message))

    def _controller(self, candidate: Candidate, reason: str) -> Controller:
        attempts, labeller, pool, teacher, results = (
            self._attempts,
            self._labeller,
            self._pool,
            self._teacher,
            candidate.results,
        )
        request, compiled = attempts.request, candidate.compiled or attempts.compile(candidate.formula)
        training_solves = candidate.training_solves or attempts.training_solves
        starts = pool.arguments if results is None or not len(results.starts) else results.starts
        solves = _SOLVES_PER_TRIAL * len(starts) if request.match == "runs" and not reason else 0
        loops = _evidence.compare(
            compiled, labeller, starts, candidate.steps, min(max(solves, _FEW_SOLVES), _MOST_SOLVES)
        )
        rest = _evidence.focus(teacher, pool)
        slices = _evidence.slices(labeller, rest) if request.match == "inputs" else None
        tolerance = request.tolerance(teacher) if results is None else results.tolerance
        sizes = [] if tolerance is None else np.asarray(tolerance).tolist()
        untested = tuple(Claim(name, 0, 0, 1.0, request.confidence) for name in request.claims)
        claims = untested if results is None else results.claims
        check = self._check or self._tester(candidate).untested(compiled, self._check_risk, request.confidence)
        if reason or check.passed:
            compiled, claims = CompiledFormula(check.formula), (*claims, check.claim)
            about_check = _accepted.facts(compiled, check, starts)
        else:  # Nobody asked for it, and a check that ships with a certificate must be one that passed.
            about_check = {"unchecked": check.fault(teacher)}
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
            steps=candidate.steps,
            cost=_evidence.mean_costs(loops),
            reason=reason,
            **about_check,
            **_claims.facts(attempts.setup, pool, results),
        )
        return Controller(
            compiled.formula,
            certificate,
            vectors=compiled.record(),
            problem=_verify.describe(teacher, pool) | _verify.record(attempts.setup),
            evidence=_evidence.Evidence(
                teacher, rest, pool, results, loops, slices, labeller.seconds_solving, labeller.pace
            ),
        )
