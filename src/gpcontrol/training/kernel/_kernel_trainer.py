"""The stages of fitting the teacher's inputs.

Each stage takes a `Student`, which is never changed, and returns another or a verdict on it. All that they share is the
pool of labels, which only grows, and one stream of random numbers. Training is `first`, and then rounds of
`validated` or `rehearsed`, and `improved`. The caller decides when to test and when to stop.
"""

import functools
import json
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula
from gpcontrol.gp import Kernel
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._sampling import Sampler
from gpcontrol.training.kernel._student import Student
from gpcontrol.trials import Labeller, LabelPool, Rehearsal, TrialSetup, feasible_starts, rehearse


@dataclass(frozen=True)
class KernelValidation:
    """How a student did on uniform starts that it had not seen. This guides training, and is no claim.

    `misses` are the starts with too large an error, and `failed_runs` those whose run failed.
    """

    student: Student
    trials: int
    misses: Array
    unsolved: int
    runs: int
    failed_runs: Array
    steps: int

    @classmethod
    def untried(cls, student: Student, steps: int) -> "KernelValidation":
        """With nothing known in the student's favour."""
        nowhere = np.empty((0, len(student.teacher.start)))
        return cls(student, 0, nowhere, 0, 0, nowhere, steps)

    @property
    def risk(self) -> float:
        return max(self.missed_share, self.failed_share) + self.unsolved / self.trials if self.trials else 1.0

    @property
    def missed_share(self) -> float:
        return len(self.misses) / max(self.trials, 1)

    @property
    def failed_share(self) -> float:
        return len(self.failed_runs) / max(self.runs, 1)


class KernelTrainer:
    """`pool` holds the survey. `limit` is the number of solves that training should keep within."""

    def __init__(
        self,
        setup: TrialSetup,
        labeller: Labeller,
        pool: LabelPool,
        kernel: Kernel | None,
        *,
        seed: int,
        precision: str,
        most_points: int,
        limit: int,
    ) -> None:
        self.teacher: AbstractTeacher = labeller.teacher
        self.settings, self.pool, self.most_points = KernelSettings.of(self.teacher), pool, most_points
        self._setup, self._labeller, self._kernel, self._precision = setup, labeller, kernel, precision
        self._limit, self._rng = limit, np.random.default_rng([seed, 0])
        self._sampler = Sampler(self.teacher, self.settings, self._rng)
        self._rests, self._rest_inputs = self._sampler.rests(pool)

    @property
    def solves_left(self) -> int:
        return max(self._limit - self._labeller.solves, 0)

    @property
    def batch(self) -> int:
        """How many labels a round adds, beside the uniform ones."""
        least = self.settings.survey_per_argument * len(self.teacher.start) // 2
        return int(np.clip(len(self.pool.arguments) * self.settings.growth, least, self.settings.largest_batch))

    def formula(self, student: Student) -> Formula:
        return student.formula(self.pool, self._precision, (self._rests[0], self._rest_inputs[0]))

    def first(self) -> Student:
        """The first fit, to the survey and to labels at and around rest."""
        teacher, settings = self.teacher, self.settings
        self._label(self._rests, settings.rest_emphasis)
        self._label(self._sampler.around(self._rests, settings.around_rest_per_argument * len(teacher.start)))
        coarsest = settings.coarsest_aim * teacher.plant.inputs.radius
        scale = coarsest if teacher.tolerance is None else teacher.tolerance
        odd = self._kernel is None and self._is_odd(scale)
        return self.refitted(Student.untrained(teacher, settings, scale, self._kernel, odd=odd))

    def improved(self, student: Student) -> Student:
        """One round: new labels, and a fit to them."""
        return self.refitted(self.explored(student))

    def refitted(self, student: Student) -> Student:
        """Fitted to the pool as it is now. The result is stored, so that a run which resumes need not fit again."""
        pool, rng, settings = self.pool, self._rng, self.settings
        self._labeller.progress.stage(f"Fitting {len(pool.arguments):,} labels")
        if self.teacher.tolerance is None:
            large = np.quantile(np.abs(student(pool.arguments) - pool.inputs), settings.aim_quantile, axis=0)
            radius = self.teacher.plant.inputs.radius
            student = student.rescaled(np.clip(large, settings.finest_aim * radius, settings.coarsest_aim * radius))

        def fit() -> dict[str, Array]:
            arrays = student.trained(pool, self.most_points, rng).arrays()
            return arrays | {"rng": np.array(json.dumps(rng.bit_generator.state))}

        stored = self._labeller.store.trained(
            (rng.bit_generator.state, self.most_points, student.odd, settings),
            [pool.arguments, pool.inputs, pool.emphasis, *student.arrays().values()],
            fit,
        )
        rng.bit_generator.state = json.loads(str(stored["rng"]))
        return replace(student.with_arrays(stored), earlier=replace(student, earlier=None))

    def explored(self, student: Student) -> Student:
        """Label where the student is wrong or in doubt. It comes back unfolded if the law turns out not to be odd."""
        count, pool, settings = self.batch // 2, self.pool, self.settings
        disputes = int(2 * count * settings.on_disputes)
        self._labeller.progress.stage("Labelling where errors are large", disputes + 3 * count // 2)
        self._label(self._sampler.disputed(student, student.earlier or student, pool, disputes))
        self._label(self._sampler.near_faces(count // 2))
        errors = student.errors(pool.arguments, pool.inputs)
        # The first test of symmetry can miss a small lopsided region, which then shows among the largest errors.
        suspects = np.argsort(-errors)[: settings.suspects]
        if student.odd and np.any(self._asymmetry(suspects) / student.scale > settings.lopsided):
            student = student.unfolded()
        self._label(self._sampler.near_errors(pool, errors, count))
        return student

    def validated(self, student: Student, trials: int) -> KernelValidation:
        """Try the student on up to `trials` new uniform starts, and on runs from them. Label what the runs visit."""
        self._labeller.progress.stage(f"Checking {student.size} points", trials)
        starts, missed, unsolved = np.empty((0, len(self.teacher.start))), np.empty(0, dtype=bool), 0
        for drawn, labels in feasible_starts(self._setup, self._labeller, trials, self._rng, self.pool):
            batch, solved = drawn.arguments, labels.outcomes == Outcome.SOLVED
            starts, unsolved = np.vstack([starts, batch[solved]]), unsolved + int(np.sum(~solved))
            missed = np.append(missed, student.errors(batch[solved], labels.inputs[solved]) > 1)
            if missed.sum() + unsolved >= self.settings.enough_misses:
                break
        followed = starts[: max(self.settings.rehearsals, self.batch // 4)]
        runs = self.rehearsed(student, np.vstack([followed, self.pool.arguments[:1]]))
        failed, trials = runs.arguments[0, runs.failed], len(starts) + unsolved
        return KernelValidation(student, trials, starts[missed], unsolved, len(runs.ends), failed, runs.steps_needed)

    def rehearsed(self, student: Student, starts: Array) -> Rehearsal:
        """Run the student, and label states on its runs. Those on failed runs are fitted more closely."""
        setup, settings, seed = self._setup, self.settings, functools.partial(self._rng.integers, 2**63)
        self._labeller.progress.stage("Following closed loops")
        runs = rehearse(self.teacher, student, starts, setup.steps, int(seed()))
        if setup.observer is not None:
            compiled, drawn = setup.compile(self.formula(student)), setup.starts_at(starts, self._rng, held=True)
            runs = setup.rehearse(compiled, drawn, setup.steps or 2 * runs.steps_needed, int(seed()))
        most = int(self.batch * settings.on_runs)
        self._label(self._sampler.along(runs, ~runs.failed, most))
        count = min(most, settings.per_failed_run * int(runs.failed.sum()))
        self._label(self._sampler.along(runs, runs.failed, count), settings.failed_run_emphasis)
        return runs

    def _label(self, arguments: Array, emphasis: float = 1.0) -> None:
        arguments = arguments[: self.solves_left]
        self.pool.add(arguments, self._labeller(arguments), emphasis)

    def _is_odd(self, scale: Array) -> bool:
        """Whether mirroring the argument about the middle of its box mirrors the input, as it does on many plants."""
        few, many = self.settings.mirrored
        return all(
            len(asymmetry := self._asymmetry(rows)) and np.all(asymmetry / scale <= self.settings.symmetric)
            for rows in (slice(few), slice(few, many))
        )

    def _asymmetry(self, rows: slice | NDArray[np.intp]) -> Array:
        """How far (n, n_inputs) the teacher is from odd at these labels. Empty if the solves would not last."""
        mirrored = 2 * self.teacher.start.centre - self.pool.arguments[rows]
        if len(mirrored) > self.solves_left:
            return self.pool.inputs[:0]
        return np.abs(self._labeller(mirrored).inputs + self.pool.inputs[rows] - 2 * self.teacher.plant.inputs.centre)
