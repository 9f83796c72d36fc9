"""The coordinates in which a law is trained: distances from the steady state, scaled to about ±1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Polynomial, RidgeLaw
from gpcontrol.plant import Signature
from gpcontrol.teachers import AbstractTeacher
from gpcontrol.training.network._network import Network
from gpcontrol.trials import steady_states

# In half-ranges: the error of the steady state past which the law is better left to find its own rest.
_USELESS = 5e-3


@dataclass(frozen=True)
class Frame:
    """`rest` and `scale` are those of `RidgeLaw`. With `anchored`, `rest` is a steady state that the law must hold."""

    signature: Signature
    rest: Polynomial
    scale: Array
    anchored: bool

    @classmethod
    def around(cls, law: AbstractTeacher, arguments: Array, inputs: Array, rng: np.random.Generator) -> Frame:
        """For a teacher whose runs visit `arguments` (n, n_args) with `inputs` (n, n_inputs)."""
        signature = law.signature
        if law.has_rest:
            rest, error = steady_states(law, signature.parameters, rng)
        else:
            typical = np.hstack([signature.split(arguments)[0], inputs]).mean(axis=0)
            rest, error = Polynomial(np.zeros((1, len(signature.parameters))), typical[None]), np.inf
        spread = np.quantile(np.abs(cls(signature, rest, np.ones(1), False).features(arguments)), 0.98, axis=0)
        return cls(signature, rest, 1 / np.maximum(spread, 0.1 * signature.arguments.radius), error < _USELESS)

    def resting(self, arguments: Array) -> Array:
        """The state and input, side by side (n, n_states + n_inputs), that the law is centred on at `arguments`."""
        box = self.signature.parameters
        return self.rest((self.signature.split(arguments)[1] - box.centre) / box.radius)

    def origins(self, resting: Array) -> Array:
        """The arguments (n, n_args) whose features are zero."""
        x, u = np.hsplit(resting, [len(self.signature.states)])
        return self.signature.join(x, np.tile(self.signature.parameters.centre, (len(x), 1)), u)

    def features(self, arguments: Array) -> Array:
        """What the network reads (n, n_args)."""
        return (arguments - self.origins(self.resting(arguments))) * self.scale

    def arguments(self, features: Array) -> Array:
        """The inverse of `features`."""
        offsets = features / self.scale
        return self.origins(self.rest(self.signature.split(offsets)[1] / self.signature.parameters.radius)) + offsets

    def outputs(self, arguments: Array, inputs: Array) -> Array:
        """What the network must give (n, n_inputs) for these `inputs`."""
        return (inputs - self.resting(arguments)[:, len(self.signature.states) :]) / self.signature.inputs.radius

    def law(self, network: Network, precision: str) -> RidgeLaw:
        """The network, frozen in the user's units, with weights that `precision` holds exactly."""
        layers = [layer.astype(float) for layer in network.layers]
        moving = len(self.signature.parameters) > 0
        if self.anchored and not moving:
            layers[-1][:, network.features] -= network(np.zeros((1, network.features)))[0]
        layers[-1] *= self.signature.inputs.radius[:, None]
        rounded = tuple(layer.astype(precision).astype(float) for layer in layers)
        return RidgeLaw(self.signature, self.rest, self.scale, rounded, self.anchored and moving)
