"""The coordinates in which a law is trained: distances from the steady state, scaled to about ±1.

The network's *features* are the argument without its preview, measured from the steady state for the present
parameters, and then the preview's components. Its *outputs* are inputs, measured from the steady input in half-ranges.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller import Projection, RidgeLaw
from gpcontrol.plant import Blocks, Signature
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._network import Network
from gpcontrol.training.network._preview import changes, drawn_previews, principal_components
from gpcontrol.training.network._settings import NetworkSettings


@dataclass(frozen=True)
class Normalisation:
    """The fields are those of `RidgeLaw`. With `anchored`, `rest` gives a steady state that the law must hold."""

    signature: Signature
    rest: ca.Function
    scale: Array
    anchored: bool
    projection: Projection | None = None

    @classmethod
    def around(
        cls,
        teacher: AbstractTeacher,
        arguments: Array,
        inputs: Array,
        settings: NetworkSettings,
        rng: np.random.Generator,
    ) -> Normalisation:
        """For a teacher whose runs visit `arguments` (n, n_args) with `inputs` (n, n_inputs)."""
        signature, rest = teacher.signature, teacher.resting
        if not teacher.has_rest:
            typical = np.hstack([signature.blocks(arguments).states, inputs]).mean(axis=0)
            rest = ca.Function("typical", rest.sx_in(), [ca.SX(typical)])
        anchored = teacher.has_rest and teacher.resting_error < settings.useless_rest
        unscaled = cls(signature, rest, np.ones(1), anchored)

        def usual(values: Array) -> Array:
            return np.asarray(np.quantile(np.abs(values), settings.usual_share, axis=0))

        spread = np.maximum(
            usual(unscaled.features(arguments)), settings.least_spread * unscaled.plain.arguments.radius
        )
        if signature.preview:
            previews = drawn_previews(teacher, settings.preview_samples, rng)
            unscaled = replace(unscaled, projection=principal_components(signature, previews, settings))
            sizes = usual(unscaled.features(previews)[:, len(spread) :])
            spread = np.append(spread, np.maximum(sizes, settings.least_spread * max(sizes.max(), 1.0)))
        return replace(unscaled, scale=1 / spread)

    @functools.cached_property
    def plain(self) -> Signature:
        """The signature without its preview, which lays out the first features."""
        return replace(self.signature, preview=())

    @property
    def usual(self) -> Blocks:
        """How far each entry of an argument usually is from its rest: what a feature of 1 stands for."""
        return self.plain.blocks(1 / self.scale[: len(self.plain.arguments)])

    @property
    def kept(self) -> NDArray[np.bool_]:
        """Which features are not zero at the steady state: the parameters."""
        return np.isin(np.arange(len(self.scale)), self.plain.places["parameters"])

    def resting(self, arguments: Array) -> Array:
        """The state and input, side by side (n, n_states + n_inputs), that the law is centred on at `arguments`."""
        return expr.evaluate(self.rest, self.signature.blocks(arguments).parameters)[0]

    def parts(self, resting: Any) -> tuple[Any, Any]:
        """The state and the input of such rows, or of a CasADi column."""
        count = len(self.signature.states)
        if isinstance(resting, ca.SX):
            return resting[:count, 0], resting[count:, 0]
        return resting[:, :count], resting[:, count:]

    def offsets(self, states: Any, parameters: Any, previous: Any, resting: Any) -> Any:
        """The first features before they are scaled, for rows or for CasADi columns."""
        x, u = self.parts(resting)
        centred = parameters - self.signature.parameters.centre if len(self.signature.parameters) else parameters
        return self.plain.argument(states - x, centred, previous - u if self.signature.previous else None)

    def features(self, arguments: Array) -> Array:
        """What the network reads (n, n_features)."""
        blocks = self.signature.blocks(arguments)
        parts = [self.offsets(blocks.states, blocks.parameters, blocks.previous, self.resting(arguments))]
        if self.projection is not None:
            parts.append(changes(self.signature, arguments) / self.projection.units @ self.projection.basis.T)
        return np.asarray(np.hstack(parts) * self.scale)

    def outputs(self, arguments: Array, inputs: Array) -> Array:
        """What the network must give (n, n_inputs) for these `inputs`."""
        return np.asarray((inputs - self.parts(self.resting(arguments))[1]) / self.signature.inputs.radius)

    def law(self, network: Network, precision: str) -> RidgeLaw:
        """The network, frozen in the user's units, with weights that `precision` holds exactly."""
        layers = [layer.astype(float) for layer in network.layers]
        moving = len(self.signature.parameters) > 0
        if self.anchored and not moving:
            layers[-1][:, network.features] -= network(np.zeros((1, network.features)))[0]
        layers[-1] *= self.signature.inputs.radius[:, None]
        rounded = tuple(layer.astype(precision).astype(float) for layer in layers)
        rest = expr.to_graph(self.rest)
        return RidgeLaw(self.signature, rest, self.scale, rounded, self.anchored and moving, self.projection)
