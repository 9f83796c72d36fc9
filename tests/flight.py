"""A figure eight on RotorPy's Crazyflie, which is 10% heavier than its data sheet says. Nothing is trained on it.

RotorPy has what the example's model lacks: drag at each rotor that grows with its speed, the torques of that drag, and
its own integrator.
"""

from typing import NamedTuple

import numpy as np
from exported_update import AHEAD
from rotorpy.vehicles.crazyflie_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor

DT, HEAVIER = 0.025, 1.1
SIZES, RATES = np.array([1, 0.5, 0]), np.array([1.3, 2.6, 0])
SENSOR_NOISE = np.repeat([0.002, 0.02, 0.003, 0.03], [3, 3, 4, 3])
# The rotor speeds that hold it up, in 1,000 rad/s, and the seconds after which its error counts.
HOVER = np.full(4, np.sqrt(HEAVIER * quad_params["mass"] * 9.81 / (4 * quad_params["k_eta"])) / 1000)
SETTLED = 2.5


def figure_eight(times):
    return SIZES * np.sin(RATES * times[:, None])


class Flight(NamedTuple):
    times: np.ndarray
    positions: np.ndarray

    @property
    def errors(self):
        return np.linalg.norm(self.positions - figure_eight(self.times), axis=1)

    @property
    def rms(self):
        return float(np.sqrt(np.mean(self.errors[self.times >= SETTLED] ** 2)))


def fly(pilot, seconds, *, exact, standing=False, seed=0):
    """It starts level at the origin, with its rotors at hover, and at the path's speed unless it is `standing`.

    An `exact` pilot reads all states, is told the lightness, and acts at once. Any other reads noisy sensors, acts a
    step late, and has the example's process noise to fight.
    """
    drone, rng = Multirotor(quad_params | {"mass": HEAVIER * quad_params["mass"]}), np.random.default_rng(seed)
    state = {name: np.zeros(3) for name in ("x", "w", "wind")}
    state |= {"v": SIZES * RATES * (not standing), "q": np.eye(4)[3], "rotor_speeds": 1000 * HOVER}
    times, positions, waiting = DT * np.arange(round(seconds / DT) + 1), [state["x"]], [] if exact else [HOVER]
    for now in times[:-1]:
        known = dict(zip(["x_ref", "y_ref", "z_ref"], figure_eight(now + DT * AHEAD).T, strict=True))
        body = np.concatenate([state["x"], state["v"], np.roll(state["q"], 1), state["w"]])
        if exact:
            waiting.append(pilot(np.append(body, state["rotor_speeds"] / 1000), known | {"lightness": 1 / HEAVIER}))
        else:
            waiting.append(pilot(rng.normal(body, SENSOR_NOISE), known))
        state = drone.step(state, {"cmd_motor_speeds": 1000 * waiting.pop(0)}, DT)
        if not exact:
            state |= {"v": rng.normal(state["v"], 0.003), "w": rng.normal(state["w"], 0.02)}
        positions.append(state["x"])
    return Flight(times, np.array(positions))
