"""An active suspension of a quarter car, whose camera sees the road a quarter of a second ahead."""

import numpy as np
from scipy.signal import lfilter

import gpcontrol as gpc

DT, BODY, WHEEL, TYRE = 0.01, 320, 45, 190_000


def strut(x, u):
    """The force between wheel and body: a spring that stiffens, a damper, and the actuator's kilonewtons."""
    travel, _, body_speed, wheel_speed = x
    return 1000 * u[0] - 18_000 * travel - 1.5e6 * travel**3 - 1000 * (body_speed - wheel_speed)


def quarter_car(x, u, p):
    """`rise` is how fast the road rises under the wheel."""
    (_, tyre, body_speed, wheel_speed), force = x, strut(x, u)
    return [body_speed - wheel_speed, wheel_speed - p[0], force / BODY, -(force + TYRE * tyre) / WHEEL]


def survey(rows=60_000):
    """Ten minutes of a made-up rough road, with a hump or a dip of up to 5 cm every two seconds or so."""
    rng = np.random.default_rng(0)
    height = lfilter([0.0005], np.polymul([1, -0.98], [1, -0.5]), rng.standard_normal(rows + 1))
    for begin in range(0, rows - 200, 200):
        begin, length = begin + rng.integers(100), rng.integers(20, 60)
        height[begin : begin + length] += rng.uniform(-0.05, 0.05) * np.hanning(length)
    return {"rise": np.diff(height) / DT}


plant = gpc.Plant.from_ode(
    quarter_car,
    dt=DT,
    states={"travel": (-0.06, 0.06), "tyre": (-0.018, 0.018), "body speed": (-1, 1), "wheel speed": (-2, 2)},
    inputs={"force": (-1, 1)},
    parameters={"rise": (-1.2, 1.2)},
)
mpc = gpc.MPC(
    plant,
    horizon=25,
    preview=["rise"],
    cost=lambda x, u: (strut(x, u) / BODY) ** 2 + 500 * x[0] ** 2 + 20_000 * x[1] ** 2 + 2 * x[2] ** 2 + u[0] ** 2,
    terminal_cost=lambda x: 10_000 * x[0] ** 2 + 100 * x[2] ** 2,
    margin=0.05,
    missions=gpc.missions.recorded(plant, survey(), steps=300),
    start={"travel": (-0.01, 0.01), "tyre": (-0.002, 0.002), "body speed": (-0.1, 0.1), "wheel speed": (-0.1, 0.1)},
    goal=False,
    watch={"shake": lambda x, u, p: abs(strut(x, u)) / BODY},
)
