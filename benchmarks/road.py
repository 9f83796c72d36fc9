"""A minute on a winding road with parked cars, in CommonRoad's multi-body car of 29 states. Nothing is trained on it.

The cars are parked at places, not at times. The pilot is told the road where it would be if it kept its speed.
"""

from typing import NamedTuple

import numpy as np
from exported_update import AHEAD
from scipy.integrate import odeint
from vehiclemodels.init_mb import init_mb
from vehiclemodels.parameters_vehicle2 import parameters_vehicle2
from vehiclemodels.vehicle_dynamics_mb import vehicle_dynamics_mb

DT, STEPS, SPEED, OPEN = 0.1, 600, 15, 3.0
# From and to where along the road an edge moves, and to what offset. The first four leave the least room there is.
PARKED = [(100, 115, "right", 1.2), (250, 272, "left", -1.2), (420, 428, "right", 1.2), (560, 582, "left", -1.2)]
PARKED += [(735, 750, "right", 0.3)]
# Within this many metres of a parked car, leaving the centre line is no error.
NEAR = 45
STEERING, FORWARD, YAW_RATE, SIDEWAYS = 2, 3, 5, 10  # Among CommonRoad's states


def curvature(s):
    return 0.015 * np.sin(2 * np.pi * s / 170)


def corridor(s):
    edges = {"left": np.full(len(s), OPEN), "right": np.full(len(s), -OPEN)}
    for begin, end, side, offset in PARKED:
        edges[side][(begin <= s) & (s <= end)] = offset
    return edges


class Drive(NamedTuple):
    """The distance along the road and the offset to the left of its centre line, at each step."""

    s: np.ndarray
    n: np.ndarray

    @property
    def outside(self):
        """The furthest that it was outside the corridor, which is negative if it never was."""
        edges = corridor(self.s)
        return float(np.max([self.n - edges["left"], edges["right"] - self.n]))

    @property
    def rms(self):
        away = np.all([(self.s < begin - NEAR) | (self.s > end + NEAR) for begin, end, *_ in PARKED], axis=0)
        return float(np.sqrt(np.mean(self.n[away] ** 2)))


def drive(pilot):
    vehicle = parameters_vehicle2()

    def slopes(state, _, u):
        s, n, mu, *car = state.tolist()
        along = (car[FORWARD] * np.cos(mu) - car[SIDEWAYS] * np.sin(mu)) / (1 - n * curvature(s))
        across = car[FORWARD] * np.sin(mu) + car[SIDEWAYS] * np.cos(mu)
        return [along, across, car[YAW_RATE] - curvature(s) * along, *vehicle_dynamics_mb(car, u, vehicle)]

    states = [np.array([0, 0, 0, *init_mb([0, 0, 0, SPEED, 0, 0, 0], vehicle)], float)]
    for _ in range(STEPS):
        s, n, mu, *car = states[-1]
        ahead = s + car[FORWARD] * DT * AHEAD
        readings = [n, mu, *(car[i] for i in (FORWARD, SIDEWAYS, YAW_RATE, STEERING))]
        u = pilot(readings, {"kappa": curvature(ahead), **corridor(ahead)})
        states.append(odeint(slopes, states[-1], [0, DT], args=(u.tolist(),), rtol=1e-5, atol=1e-5)[-1])
    return Drive(*np.transpose(states)[:2])
