"""What a network is asked to imitate."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.training.network._normalisation import Normalisation
from gpcontrol.training.network._plans import Plans
from gpcontrol.training.network._saturation import ALIKE, Saturation
from gpcontrol.training.network._settings import NetworkSettings
from gpcontrol.trials import Labeller


@dataclass(frozen=True)
class Lesson:
    """Rows of `examples` for `Engine.train`, how often (n,) each is drawn, and their `weight` beside other losses."""

    examples: Array
    frequencies: Array
    weight: float = 1.0

    @classmethod
    def of(
        cls,
        teacher: AbstractTeacher,
        plans: Plans,
        normalisation: Normalisation,
        settings: NetworkSettings,
        *,
        whole: bool = False,
    ) -> Lesson:
        """The trusted steps of `plans`, or the `whole`. Where the teacher saturates, any input beyond is right."""
        rows, margin = [], ALIKE * teacher.plant.inputs.radius
        steps = len(plans.inputs) if whole else plans.trusted
        for arguments, inputs in zip(plans.arguments[:steps], plans.inputs, strict=False):
            window = (saturation := Saturation.seen(teacher, arguments, inputs).allowing(inputs)).inputs
            if teacher.signature.previous:
                previous = teacher.signature.blocks(arguments).previous
                window = np.clip(window[:, None], *(previous + saturation.moves[:, None]))
            outputs = normalisation.outputs(arguments, inputs)
            at_least, at_most = inputs >= window[1] - margin, inputs <= window[0] + margin
            low = np.where(at_most, -np.inf, outputs + settings.beyond * at_least)
            high = np.where(at_least, np.inf, outputs - settings.beyond * at_most)
            loss = np.tile([1, settings.softness], (len(low), 1))
            rows.append(np.hstack([normalisation.features(arguments), low, high, loss]))
        frequencies = settings.plan_decay ** np.arange(steps) + settings.plan_floor
        return cls(np.vstack(rows, dtype=np.float32), np.repeat(frequencies, plans.inputs.shape[1]))

    def __add__(self, other: Lesson) -> Lesson:
        return Lesson(np.vstack([self.examples, other.examples]), np.append(self.frequencies, other.frequencies))

    def batches(self, count: int, size: int, rng: np.random.Generator) -> Array:
        """Shape (count, size, width)."""
        # Evenly spaced draws with a random shift, then shuffled: a search for each would take longer than the training.
        draws = (np.arange(count * size) + rng.random()) * (self._shares[-1] / (count * size))
        rows = np.minimum(np.searchsorted(self._shares, draws, side="right"), len(self.examples) - 1)
        return np.asarray(self.examples.take(rng.permutation(rows).reshape(count, size), axis=0))

    @functools.cached_property
    def _shares(self) -> Array:
        return np.cumsum(self.frequencies)


def gain_at_rest(
    labeller: Labeller, normalisation: Normalisation, starts: Array, settings: NetworkSettings, rng: np.random.Generator
) -> list[Lesson]:
    """The teacher's inputs all round its steady states, for the parameters of `starts`. Empty if it gives none.

    Runs cost almost nothing there, so descent alone would let the gain drift, and with it the response to noise.
    """
    signature, plain = normalisation.signature, normalisation.plain
    size, box = len(plain.arguments), signature.arguments
    count = min(8 * size * (3 if len(signature.parameters) else 1), labeller.spare // 4)
    directions = rng.normal(size=(count, size)) * ~normalisation.kept[:size]
    directions *= settings.near_rest / np.linalg.norm(directions, axis=1, keepdims=True)
    away, chosen = plain.blocks(directions / normalisation.scale[:size]), rng.choice(starts, count)
    x, u = normalisation.parts(normalisation.resting(chosen))
    previous = u + away.previous if signature.previous else None
    arguments = signature.argument(x + away.states, signature.blocks(chosen).parameters, previous)
    labels = labeller(arguments := np.clip(arguments, box.low, box.high))
    if not (solved := labels.outcomes == Outcome.SOLVED).any():
        return []
    outputs = normalisation.outputs(arguments[solved], labels.inputs[solved])
    usual = np.sqrt(np.mean(outputs**2)) + 0.1 * settings.near_rest
    loss = np.tile([1 / usual, 0.1 * usual], (len(outputs), 1))
    rows = np.hstack([normalisation.features(arguments[solved]), outputs, outputs, loss], dtype=np.float32)
    return [Lesson(rows, np.ones(len(rows)), settings.gain_weight)]
