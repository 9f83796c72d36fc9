"""A buck converter at 20 kHz whose duty acts one sample late, with an unknown supply and a load that steps."""

import gpcontrol as gpc


def buck(x, u, p):
    (i, v), (load, supply) = x, p
    return [(supply * u[0] - 0.5 * i - v) / 0.002, (i - load) / 0.0001]


def converter(**states):
    parameters = {"load": (0, 1.5), "supply": (45, 55)}
    return gpc.Plant.from_ode(buck, dt=50e-6, states=states, inputs={"duty": (0, 1)}, parameters=parameters, delay=1)


# Runs are judged by the converter's true limits. The MPC plans within narrower ones, to leave room for the observer.
model = gpc.UncertainPlant(
    converter(i=(-1, 2.5), v=(-5, 32)),
    noise_std=0.002,
    measurement_std={"i": 0.01, "v": 0.02},
    unknown=["supply"],
    loads={"load": (0, 1.5)},
)
mpc = gpc.MPC(
    converter(i=(-0.75, 2.2), v=(-4.5, 31)),
    horizon=30,
    Q=[0.1, 1],
    R=[10],
    equilibrium={"v": 25},
    start={"i": (0, 0.5), "v": (0, 25)},
)
# A Cortex-M4 at 168 MHz runs the observer and this many ridge functions in half of the period.
options = {"model": model, "max_points": 24}
