"""What a network is asked to imitate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.teachers import AbstractTeacher, Outcome
from gpcontrol.training.network._frame import Frame
from gpcontrol.training.network._plans import ALIKE, Plans, saturation
from gpcontrol.trials import Labeller

# A later step of a plan looks less far ahead, so it is less like the law. Its weight is decay ** step + floor.
_DECAY, _FLOOR = 0.7, 0.05
# Errors below this many half-ranges count by their square, and larger ones by their size.
_SOFTNESS = 0.02
# A saturated label asks for this many half-ranges more, so that small errors still saturate. More rounds off the kink.
_BEYOND = 0.05
# The gain at rest is asked for at this distance, in features. Doubling it weighs like this share of the cost.
_NEAR_REST, _GAIN_WEIGHT = 0.02, 0.02


@dataclass(frozen=True)
class Lesson:
    """Rows of `examples` for `Engine.imitate`, how often (n,) each is drawn, and their `weight` beside other losses."""

    examples: Array
    frequencies: Array
    weight: float = 1.0

    @classmethod
    def of(cls, law: AbstractTeacher, plans: Plans, frame: Frame, *, whole: bool = False) -> Lesson:
        """The trusted steps of `plans`, or the `whole`. Where the teacher saturates, any input beyond is right."""
        rows, margin = [], ALIKE * law.plant.inputs.radius
        steps = len(plans.inputs) if whole else plans.trusted
        for arguments, inputs in zip(plans.arguments[:steps], plans.inputs, strict=False):
            window, moves = saturation(law, arguments, inputs)
            if law.signature.previous:
                window = np.clip(window[:, None], *(law.signature.split(arguments)[2] + moves[:, None]))
            outputs = frame.outputs(arguments, inputs)
            at_least, at_most = inputs >= window[1] - margin, inputs <= window[0] + margin
            low = np.where(at_most, -np.inf, outputs + _BEYOND * at_least)
            high = np.where(at_least, np.inf, outputs - _BEYOND * at_most)
            rows.append(np.hstack([frame.features(arguments), low, high, np.tile([1, _SOFTNESS], (len(low), 1))]))
        return cls(np.vstack(rows), np.repeat(_DECAY ** np.arange(steps) + _FLOOR, plans.inputs.shape[1]))

    def __add__(self, other: Lesson) -> Lesson:
        return Lesson(np.vstack([self.examples, other.examples]), np.append(self.frequencies, other.frequencies))

    def batches(self, count: int, size: int, rng: np.random.Generator) -> Array:
        """Shape (count, size, width)."""
        return rng.choice(self.examples, (count, size), p=self.frequencies / self.frequencies.sum())


def gain_at_rest(labeller: Labeller, frame: Frame, starts: Array, rng: np.random.Generator) -> list[Lesson]:
    """The teacher's inputs all round its steady states, for the parameters of `starts`. Empty if it gives none.

    Runs cost almost nothing there, so descent alone would let the gain drift, and with it the response to noise.
    """
    signature = labeller.teacher.signature
    box, is_parameter = signature.arguments, np.isin(signature.arguments.names, signature.parameters.names)
    count = min(8 * len(box) * (3 if is_parameter.any() else 1), labeller.spare // 4)
    directions = rng.normal(size=(count, len(box))) * ~is_parameter
    directions *= _NEAR_REST / np.linalg.norm(directions, axis=1, keepdims=True)
    arguments = frame.arguments(frame.features(rng.choice(starts, count)) * is_parameter + directions)
    labels = labeller(arguments := np.clip(arguments, box.low, box.high))
    if not (solved := labels.outcomes == Outcome.SOLVED).any():
        return []
    features, outputs = frame.features(arguments[solved]), frame.outputs(arguments[solved], labels.inputs[solved])
    size = np.sqrt(np.mean(outputs**2)) + 0.1 * _NEAR_REST
    rows = np.hstack([features, outputs, outputs, np.tile([1 / size, 0.1 * size], (len(outputs), 1))])
    return [Lesson(rows, np.ones(len(rows)), _GAIN_WEIGHT)]
