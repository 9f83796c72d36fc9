"""The coordinates in which a law is trained: distances from the steady state, scaled to about ±1."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.controller import Polynomial, RidgeLaw
from gpcontrol.distillation.runs._network import Network
from gpcontrol.mpc import Law
from gpcontrol.plant import Signals, Signature

# In half-ranges: the error at which the steady state's polynomial is exact enough, and that past which the law is
# better left to find its own rest.
_EXACT, _USELESS = 1e-6, 5e-3
# Each term costs the firmware a few bytes for every state and input.
_MOST_TERMS, _HIGHEST_DEGREE = 56, 9
_STEADY_STATES = 400


@dataclass(frozen=True)
class Frame:
    """`rest` and `scale` are those of `RidgeLaw`. With `anchored`, `rest` is a steady state that the law must hold."""

    signature: Signature
    rest: Polynomial
    scale: Array
    anchored: bool

    @classmethod
    def around(cls, law: Law, arguments: Array, inputs: Array, rng: np.random.Generator) -> Frame:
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


def steady_states(law: Law, box: Signals, rng: np.random.Generator) -> tuple[Polynomial, float]:
    """The polynomial of least degree that follows the steady state over a `box` of parameters, and its largest error.

    Its variables and its error are in half-ranges.
    """
    radius = (law.plant.states + law.plant.inputs).radius
    # These crowd towards the faces, where a polynomial would otherwise stray.
    points = np.cos(rng.uniform(0, np.pi, (_STEADY_STATES if len(box) else 1, len(box))))
    values = np.hstack(law.steady_state(box.centre + box.radius * points)) / radius
    fits = []
    for degree in range(_HIGHEST_DEGREE + 1):
        terms = list(itertools.combinations_with_replacement(range(len(box) + 1), degree))
        if len(terms) > _MOST_TERMS:
            break
        powers = np.array([[term.count(j + 1) for j in range(len(box))] for term in terms], dtype=float)
        monomials = Polynomial(powers, np.empty(0)).monomials(points)
        coefficients = np.linalg.lstsq(monomials, values)[0]
        coefficients[np.abs(coefficients) < _EXACT / _MOST_TERMS] = 0
        fits.append((Polynomial(powers, coefficients * radius), float(np.abs(monomials @ coefficients - values).max())))
        if fits[-1][1] < _EXACT:
            break
    least = min(error for _, error in fits)
    return next(fit for fit in fits if fit[1] <= 2 * least)
