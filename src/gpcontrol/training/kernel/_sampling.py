"""Choosing which arguments to label for training. None of these is ever a trial of a claim."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._student import Student
from gpcontrol.trials import LabelPool, Rehearsal


@dataclass(frozen=True)
class Sampler:
    """Each method gives arguments (n, n_args) within the limits."""

    teacher: AbstractTeacher
    settings: KernelSettings
    rng: np.random.Generator

    def rests(self, pool: LabelPool) -> tuple[Array, Array]:
        """Steady states and their inputs, first that of the middle parameters. Without a rest, the first label."""
        teacher, box = self.teacher, self.teacher.start
        count = 1 + self.settings.rests_per_parameter * len(teacher.plant.parameters)
        offsets = self.settings.rest_stretch * (box.sample(self.rng, count) - box.centre)
        offsets[0] = 0
        if not teacher.has_rest:
            return pool.arguments[:1], pool.inputs[:1]
        parameters = teacher.signature.blocks(np.clip(box.centre + offsets, box.low, box.high)).parameters
        x, u = teacher.steady_state(parameters)
        return teacher.signature.argument(states=x, parameters=parameters, previous=u), u

    def around(self, centres: Array, count: int) -> Array:
        """At many distances from `centres`."""
        box, rng = self.teacher.start, self.rng
        spread = box.radius * 10 ** rng.uniform(*self.settings.around_rest_decades, (count, 1))
        return self._within_limits(rng.choice(centres, count) + spread * rng.normal(size=(count, len(box))))

    def near_faces(self, count: int) -> Array:
        """Crowding towards the faces and corners of the box, where constraints bite and labels are few."""
        box = self.teacher.start
        return box.centre + box.radius * np.cos(self.rng.uniform(0, np.pi, (count, len(box))))

    def near_errors(self, pool: LabelPool, errors: Array, count: int) -> Array:
        """Near labels with large `errors`. Steps follow the labels nearby, and so keep to thin regions."""
        radius, rng = self.teacher.start.radius, self.rng
        z = pool.arguments / radius
        k = min(len(z), 4 * z.shape[1] + 4)
        worst = np.argsort(-errors)[: 2 * count + 1]
        distances, nearest = scipy.spatial.KDTree(z).query(z[worst], k=list(range(1, k + 1)))
        # Labels that are already crowded count for less, or all would end up in one steep sliver.
        weights = (
            np.minimum(errors[worst], self.settings.worst_error) ** 4 * distances[:, -1] ** (z.shape[1] / 2) + 1e-30
        )
        drawn = rng.choice(len(worst), count, p=weights / weights.sum())
        chosen = worst[drawn]
        neighbours = z[nearest[drawn]] - z[chosen, None]
        steps = np.einsum("nk,nkd->nd", rng.normal(size=(count, k)), neighbours) / np.sqrt(k)
        steps *= 10 ** rng.uniform(*self.settings.near_error_decades, (count, 1))
        return self._within_limits((z[chosen] + steps) * radius)

    def disputed(self, new: Student, old: Student, pool: LabelPool, count: int) -> Array:
        """Where it looks feasible and two successive fits disagree: one of them is wrong there."""
        radius, settings = self.teacher.start.radius, self.settings
        candidates = self.teacher.draw(self.rng, settings.candidates_per_dispute * count)
        if settings.disputes_near_faces:
            candidates[::2] = self.near_faces(len(candidates[::2]))
        doubt = np.minimum(new.errors(candidates, old(candidates)), settings.most_doubt) ** 2 + 1e-9
        candidates = candidates[np.argsort(self.rng.exponential(size=len(doubt)) / doubt)]
        asked = scipy.spatial.KDTree(np.vstack([pool.arguments, pool.infeasible]) / radius)
        nearest = asked.query(candidates / radius)[1]
        return candidates[np.flatnonzero(nearest < len(pool.arguments))[:count]]

    def along(self, runs: Rehearsal, which: NDArray[np.bool_], count: int) -> Array:
        """On the runs marked by `which`: early, where runs move fast, and just before each run's end."""
        if not which.any():
            return runs.arguments[0, :0]
        chosen = self.rng.choice(np.flatnonzero(which), count)
        ends = runs.ends[chosen]
        distance = ((ends + 1) ** self.rng.random(count)).astype(int)
        backwards = runs.failed[chosen] & (self.rng.random(count) < self.settings.before_failure)
        steps = np.clip(np.where(backwards, ends - distance, distance), 0, len(runs.arguments) - 1)
        visited = runs.arguments[:, which].reshape(-1, runs.arguments.shape[-1])
        extremes = visited[np.concatenate([visited.argmin(axis=0), visited.argmax(axis=0)])]
        return np.unique(self._within_limits(np.vstack([runs.arguments[steps, chosen], extremes])), axis=0)

    def _within_limits(self, points: Array) -> Array:
        return np.clip(points, self.teacher.signature.arguments.low, self.teacher.signature.arguments.high)
