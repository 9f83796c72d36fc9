"""The controller while it is being trained."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Formula, KernelLaw, Surface
from gpcontrol.expr import to_graph
from gpcontrol.gp import Kernel
from gpcontrol.plant import Signals
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.kernel._basis import LocalBasis, OddBasis, SharedBasis
from gpcontrol.training.kernel._improve import improve
from gpcontrol.training.kernel._kernel_fit import KernelFit
from gpcontrol.training.kernel._kernel_settings import KernelSettings
from gpcontrol.training.kernel._loss import Floats, Targets
from gpcontrol.trials import LabelPool


@dataclass(frozen=True)
class Student:
    """A fit for each input, in units of `scale` (n_inputs,) about the middle of the input's limits.

    `limits` and `moves` (2, n_inputs) are where the teacher was seen to saturate, in value and in change per step. A
    robust MPC does so inside the plant's limits. `earlier` is the student that this one was refitted from.
    """

    teacher: AbstractTeacher
    settings: KernelSettings
    scale: Array
    fits: tuple[KernelFit, ...]
    limits: Array
    moves: Array
    earlier: Student | None = None

    @classmethod
    def untrained(
        cls,
        teacher: AbstractTeacher,
        settings: KernelSettings,
        scale: Array,
        kernel: Kernel | None,
        *,
        odd: bool = False,
    ) -> Student:
        d, plant = len(teacher.start), teacher.plant
        basis = (
            (OddBasis if odd else LocalBasis).empty(d) if kernel is None else SharedBasis.empty(kernel, teacher.start)
        )
        fits = (KernelFit(np.zeros(d + 1), np.zeros(0), basis),) * len(scale)
        limits, moves = np.array([plant.inputs.low, plant.inputs.high]), np.outer([-1, 1], plant.rate_limits)
        return cls(teacher, settings, scale, fits, limits, moves)

    @property
    def size(self) -> int:
        return sum(fit.points * fit.basis.copies for fit in self.fits)

    def fills(self, most_points: int) -> bool:
        """Whether too few of `most_points` are left for each input to grow. Mirrored points come in pairs."""
        return self.size + len(self.fits) * self.fits[0].basis.copies > most_points

    def _scaled(self, arguments: Array) -> Floats:
        return np.ascontiguousarray(
            ((arguments - self.teacher.start.centre) / self.teacher.start.radius).T, dtype=np.float32
        )

    def _window(self, arguments: Array) -> Array:
        """The least and greatest input (2, n, n_inputs) at each argument."""
        window = np.repeat(self.limits[:, None], len(arguments), axis=1)
        if not self.teacher.signature.previous:
            return window
        return np.clip(window, *(self.teacher.signature.blocks(arguments).previous + (1 - 1e-9) * self.moves[:, None]))

    def unclipped(self, arguments: Array) -> Array:
        z = self._scaled(arguments)
        return self.teacher.plant.inputs.centre + self.scale * np.column_stack([fit(z) for fit in self.fits])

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
        return Student(self.teacher, self.settings, named["scale"], tuple(fits), named["limits"], named["moves"])

    def trained(self, pool: LabelPool, most_points: int, rng: np.random.Generator) -> Student:
        """Refitted to the pool. It grows by a limited share, so that new labels can show where it is still wrong."""
        plant = self.teacher.plant
        limits = self._saturation(pool.inputs, np.array([plant.inputs.low, plant.inputs.high]))
        moves = np.outer([-1, 1], plant.rate_limits)
        if self.teacher.signature.previous:
            seen = self._saturation(pool.inputs - self.teacher.signature.blocks(pool.arguments).previous, moves)
            moves = np.where((seen * moves > 0) & np.isfinite(moves), seen, moves)
        student = replace(self, limits=limits, moves=moves)
        low, high = student._window(pool.arguments)
        margin = self.settings.saturated * self.scale
        sides = (pool.inputs >= high - margin) * 1.0 - (pool.inputs <= low + margin)
        z, values = self._scaled(pool.arguments), (pool.inputs - plant.inputs.centre) / self.scale
        fits = list(self.fits)
        for i, fit in enumerate(fits):
            targets = Targets(z, values[:, i], sides[:, i], pool.emphasis, self.settings.loss)
            left = most_points // fit.basis.copies - sum(other.points for other in fits)
            new = min(left // (len(fits) - i), _most_new_points(fit, targets, self.settings))
            fits[i] = improve(fit, targets, fit.points + new, self.settings, rng)
        return replace(student, fits=tuple(fits))

    def _saturation(self, values: Array, outer: Array) -> Array:
        """The extremes (2, n_inputs) of `values` where several of them agree, and `outer` elsewhere."""
        extremes = np.array([values.min(axis=0), values.max(axis=0)])
        witnesses = np.sum(np.abs(values - extremes[:, None]) <= self.settings.alike * self.scale, axis=1)
        enough = max(self.settings.witnesses, len(values) // self.settings.labels_per_witness)
        return np.where(witnesses >= enough, np.clip(extremes, *outer), outer)

    def formula(self, pool: LabelPool, precision: str, rest: tuple[Array, Array]) -> Formula:
        """Frozen. A small miss at `rest`, the resting argument (n_args,) and input (n_inputs,), is shifted away."""
        teacher, inputs = self.teacher, self.teacher.plant.inputs
        whole, seen = teacher.signature.arguments, np.vstack([pool.arguments, teacher.start.low, teacher.start.high])
        low, high = np.maximum(seen.min(axis=0), whole.low), np.minimum(seen.max(axis=0), whole.high)
        previous = teacher.signature.places["previous"]  # The rate limit needs the true previous input.
        low[previous], high[previous] = whole.low[previous], whole.high[previous]
        resting_argument, resting_input = rest
        offset = resting_input - self.unclipped(resting_argument[None])[0]
        offset[np.abs(offset) > self.settings.saturated * self.scale] = 0  # Beyond a limit, or too far off to shift.
        surfaces = []
        for i, fit in enumerate(self.unfolded().fits):
            affine = fit.affine * self.scale[i]
            affine[-1] += inputs.centre[i] + offset[i]
            basis = fit.basis
            surfaces.append(Surface(affine, fit.weights * self.scale[i], basis.centres, basis.metrics, basis.kernel))
        return Formula.of(
            KernelLaw(teacher.signature, teacher.start, tuple(surfaces), rational=self.fits[0].basis.kernel is None),
            teacher.plant,
            precision=precision,
            box=Signals(whole.names, low, high),
            rest=resting_input,
            limits=self.limits,
            moves=self.moves,
            resting=to_graph(teacher.resting) if teacher.has_rest and len(teacher.plant.parameters) else None,
        )


def _most_new_points(fit: KernelFit, targets: Targets, settings: KernelSettings) -> int:
    """How many points one round may add, given the labels that are not saturated."""
    labels_per_unknown = settings.labels_per_unknown + fit.points * fit.basis.copies // settings.points_per_extra_label
    supported = int(np.sum(targets.side == 0)) // (labels_per_unknown * fit.unknowns_per_point)
    most = settings.new_points + int(settings.new_share * fit.points)
    return min(most, max(supported - fit.points, settings.fewest_new))
