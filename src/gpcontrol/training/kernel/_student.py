"""The controller while it is being trained."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula, KernelLaw, Surface
from gpcontrol.gp import Kernel
from gpcontrol.plant import Signals
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.kernel._basis import Floats, LocalBasis, OddBasis, SharedBasis
from gpcontrol.training.kernel._fit import KernelFit
from gpcontrol.training.kernel._improve import improve
from gpcontrol.training.kernel._loss import FEWEST_MISSES, SMALLEST_WORST, Targets
from gpcontrol.trials import LabelPool

# In units of the tolerance: labels this near a limit count as saturated, and ones this alike reveal a limit.
_SATURATED, _ALIKE = 0.05, 0.01
# A limit needs this many alike labels, and one in so many of all, or a smooth extreme would pass for one.
_WITNESSES, _LABELS_PER_WITNESS = 5, 500
# Each unknown needs labels. A large fit is chasing fine detail, and needs more for each.
_LABELS_PER_UNKNOWN, _POINTS_PER_EXTRA_LABEL = 2, 30
# A round adds at most so many points plus a share, and may add a few whatever the labels. More would save rounds, but
# spend points on errors that new labels have not confirmed.
_NEW_POINTS, _NEW_SHARE, _FEWEST_NEW = 12, 0.25, 2


@dataclass(frozen=True)
class Student:
    """A fit for each input, in units of `scale` (n_inputs,) about the middle of the input's limits.

    `limits` and `moves` (2, n_inputs) are where the teacher was seen to saturate, in value and in change per step. A
    robust MPC does so inside the plant's limits.
    """

    law: AbstractTeacher
    scale: Array
    fits: tuple[KernelFit, ...]
    limits: Array
    moves: Array

    @classmethod
    def untrained(cls, law: AbstractTeacher, scale: Array, kernel: Kernel | None, *, odd: bool = False) -> Student:
        d, plant = len(law.start), law.plant
        basis = (OddBasis if odd else LocalBasis).empty(d) if kernel is None else SharedBasis.empty(kernel, law.start)
        fits = (KernelFit(np.zeros(d + 1), np.zeros(0), basis),) * len(scale)
        return cls(
            law, scale, fits, np.array([plant.inputs.low, plant.inputs.high]), np.outer([-1, 1], plant.rate_limits)
        )

    @property
    def size(self) -> int:
        return sum(fit.points * fit.basis.copies for fit in self.fits)

    def fills(self, most_points: int) -> bool:
        """Whether too few of `most_points` are left for each input to grow. Mirrored points come in pairs."""
        return self.size + len(self.fits) * self.fits[0].basis.copies > most_points

    def _scaled(self, arguments: Array) -> Floats:
        return np.ascontiguousarray(((arguments - self.law.start.centre) / self.law.start.radius).T, dtype=np.float32)

    def _window(self, arguments: Array) -> Array:
        """The least and greatest input (2, n, n_inputs) at each argument."""
        window = np.repeat(self.limits[:, None], len(arguments), axis=1)
        if not self.law.signature.previous:
            return window
        return np.clip(window, *(self.law.signature.split(arguments)[2] + (1 - 1e-9) * self.moves[:, None]))

    def unclipped(self, arguments: Array) -> Array:
        z = self._scaled(arguments)
        return self.law.plant.inputs.centre + self.scale * np.column_stack([fit(z) for fit in self.fits])

    def __call__(self, arguments: Array) -> Array:
        return np.clip(self.unclipped(arguments), *self._window(arguments))

    def errors(self, arguments: Array, inputs: Array) -> Array:
        """The largest error (n,) over the inputs, in units of `scale`."""
        return np.max(np.abs(self(arguments) - inputs) / self.scale, axis=1)

    @property
    def odd(self) -> bool:
        return isinstance(self.fits[0].basis, OddBasis)

    def unfolded(self) -> Student:
        """The same law, no longer held to be odd."""
        return replace(self, fits=tuple(fit.unfolded() for fit in self.fits))

    def rescaled(self, scale: Array) -> Student:
        """The same law, with another unit of error."""
        fits = (
            KernelFit(f.affine * k, f.weights * k, f.basis) for f, k in zip(self.fits, self.scale / scale, strict=True)
        )
        return replace(self, scale=scale, fits=tuple(fits))

    def arrays(self) -> dict[str, Array]:
        """Its numbers by name, to be stored. A kernel is there as text."""
        named = {"scale": self.scale, "limits": self.limits, "moves": self.moves}
        for i, fit in enumerate(self.fits):
            basis = fit.basis
            shape = basis.metrics if basis.kernel is None else np.array(json.dumps(basis.kernel.to_json()))
            named |= {
                f"affine{i}": fit.affine,
                f"weights{i}": fit.weights,
                f"centres{i}": basis.centres,
                f"shape{i}": shape,
            }
        return named

    def with_arrays(self, named: dict[str, Array]) -> Student:
        """A student with this one's kind of basis, from what `arrays` gave."""
        fits, basis = [], self.fits[0].basis
        for i in range(len(self.fits)):
            centres, shape = named[f"centres{i}"], named[f"shape{i}"]
            if isinstance(basis, SharedBasis):
                basis = replace(basis, centres=centres, kernel=Kernel.from_json(json.loads(str(shape))))
            else:
                basis = replace(basis, centres=centres, metrics=shape)
            fits.append(KernelFit(named[f"affine{i}"], named[f"weights{i}"], basis))
        return Student(self.law, named["scale"], tuple(fits), named["limits"], named["moves"])

    def trained(self, pool: LabelPool, most_points: int, rng: np.random.Generator) -> Student:
        """Refitted to the pool. It grows by a limited share, so that new labels can show where it is still wrong."""
        plant = self.law.plant
        limits = self._saturation(pool.inputs, np.array([plant.inputs.low, plant.inputs.high]))
        moves = np.outer([-1, 1], plant.rate_limits)
        if self.law.signature.previous:
            seen = self._saturation(pool.inputs - self.law.signature.split(pool.arguments)[2], moves)
            moves = np.where((seen * moves > 0) & np.isfinite(moves), seen, moves)
        student = replace(self, limits=limits, moves=moves)
        low, high = student._window(pool.arguments)
        margin = _SATURATED * self.scale
        sides = (pool.inputs >= high - margin) * 1.0 - (pool.inputs <= low + margin)
        z, values = self._scaled(pool.arguments), (pool.inputs - plant.inputs.centre) / self.scale
        loss = SMALLEST_WORST if self.law.tolerance is None else FEWEST_MISSES
        fits = list(self.fits)
        for i, fit in enumerate(fits):
            targets = Targets(z, values[:, i], sides[:, i], pool.emphasis, loss)
            left = most_points // fit.basis.copies - sum(other.points for other in fits)
            new = min(left // (len(fits) - i), _most_new_points(fit, targets))
            fits[i] = improve(fit, targets, fit.points + new, rng)
        return replace(student, fits=tuple(fits))

    def _saturation(self, values: Array, outer: Array) -> Array:
        """The extremes (2, n_inputs) of `values` where several of them agree, and `outer` elsewhere."""
        extremes = np.array([values.min(axis=0), values.max(axis=0)])
        witnesses = np.sum(np.abs(values - extremes[:, None]) <= _ALIKE * self.scale, axis=1)
        return np.where(
            witnesses >= max(_WITNESSES, len(values) // _LABELS_PER_WITNESS), np.clip(extremes, *outer), outer
        )

    def formula(self, pool: LabelPool, precision: str, rest: tuple[Array, Array]) -> Formula:
        """Frozen. A small miss at `rest`, the resting argument (n_args,) and input (n_inputs,), is shifted away."""
        law, inputs = self.law, self.law.plant.inputs
        whole, seen = law.signature.arguments, np.vstack([pool.arguments, law.start.low, law.start.high])
        low, high = np.maximum(seen.min(axis=0), whole.low), np.minimum(seen.max(axis=0), whole.high)
        if law.signature.previous:  # The rate limit needs the true previous input.
            previous = np.s_[-len(inputs) :]
            low[previous], high[previous] = inputs.low, inputs.high
        resting_argument, resting_input = rest
        offset = resting_input - self.unclipped(resting_argument[None])[0]
        offset[np.abs(offset) > _SATURATED * self.scale] = 0  # Beyond a limit, or too far off to mend by a shift.
        surfaces = []
        for i, fit in enumerate(self.unfolded().fits):
            affine = fit.affine * self.scale[i]
            affine[-1] += inputs.centre[i] + offset[i]
            basis = fit.basis
            surfaces.append(Surface(affine, fit.weights * self.scale[i], basis.centres, basis.metrics, basis.kernel))
        return Formula.of(
            KernelLaw(law.signature, law.start, tuple(surfaces), rational=self.fits[0].basis.kernel is None),
            law.plant,
            precision=precision,
            box=Signals(whole.names, low, high),
            rest=resting_input,
            limits=self.limits,
            moves=self.moves,
        )


def _most_new_points(fit: KernelFit, targets: Targets) -> int:
    """How many points one round may add, given the labels that are not saturated."""
    labels_per_unknown = _LABELS_PER_UNKNOWN + fit.points * fit.basis.copies // _POINTS_PER_EXTRA_LABEL
    supported = int(np.sum(targets.side == 0)) // (labels_per_unknown * fit.unknowns_per_point)
    return min(_NEW_POINTS + int(_NEW_SHARE * fit.points), max(supported - fit.points, _FEWEST_NEW))
