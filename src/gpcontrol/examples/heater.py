"""A real heater rig (TCLab), fitted to your own logs of it: gpcontrol backtest heater run1.csv run2.csv ..."""

import gpcontrol as gpc


def heater(x, u, p):
    t1, t2, heat = x
    loss, coupling, lag, gain, room = p
    flow = coupling * (t1 - t2)
    return [gain * heat - loss * (t1 - room) - flow, flow - loss * (t2 - room), (u[0] - heat) / lag]


plant = gpc.Plant.from_ode(
    heater,
    dt=5.0,
    states={"T1": (10, 100), "T2": (10, 100), "heat": (-20, 120)},  # °C, °C, and the power after its lag, in %
    inputs={"Q1": (0, 100)},
    parameters={"loss": (0, 0.02), "coupling": (0, 0.02), "lag": (5, 60), "gain": (0, 0.02), "room": (10, 35)},
)
model = gpc.UncertainPlant(plant, unknown=["coupling", "lag"], varying=["gain", "loss"], conditions=["room"])


def read(path):
    """Each run starts cold, so its first readings give the room's temperature."""
    log = gpc.read_log(path, plant, unlogged=["heat"])
    return log.with_parameters(room=log.states[0, :2].mean())
