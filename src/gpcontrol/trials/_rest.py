"""A teacher's steady state as a polynomial in the parameters."""

import itertools

import numpy as np

from gpcontrol.controller import Polynomial
from gpcontrol.plant import Signals
from gpcontrol.teachers import AbstractTeacher

# In half-ranges: the error at which the polynomial is exact enough.
_EXACT = 1e-6
# Each term costs the firmware a few bytes for every state and input.
_MOST_TERMS, _HIGHEST_DEGREE = 56, 9
_STEADY_STATES = 400


def steady_states(teacher: AbstractTeacher, box: Signals, rng: np.random.Generator) -> tuple[Polynomial, float]:
    """The polynomial of least degree that follows the steady state over a `box` of parameters, and its largest error.

    Its variables and its error are in half-ranges.
    """
    radius = (teacher.plant.states + teacher.plant.inputs).radius
    # These crowd towards the faces, where a polynomial would otherwise stray.
    points = np.cos(rng.uniform(0, np.pi, (_STEADY_STATES if len(box) else 1, len(box))))
    values = np.hstack(teacher.steady_state(box.centre + box.radius * points)) / radius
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
