"""From logs to certified firmware, on a simulated rig of which only the angle is measured.

`gpcontrol backtest rig` shows the fit, `gpcontrol distill rig` writes the firmware, and `gpcontrol forecast rig` shows
its runs beside those of the true rig.
"""

import numpy as np

import gpcontrol as gpc

DT = 0.1
STATES, INPUTS = {"angle": (-1.5, 1.5), "rate": (-3, 3)}, {"torque": (-3, 3)}


# The rig is a motor that swings an arm. It has friction, which the model below lacks.
def arm(x, u, gain=0.9):
    return [x[0] + DT * x[1], x[1] + DT * (gain * u[0] - 2 * np.sin(x[0]) - x[1] - 0.2 * np.tanh(2 * x[1]))]


def record(rng, steps=150):
    """One run under random torques, as a logger would give it: noisy, and with a motor that is never quite the same."""
    gain, bias = rng.normal(0.9, 0.02), rng.normal(0, 0.002)
    torque = np.repeat(rng.uniform(-2.2, 2.2, steps // 6), 6)
    states = [rng.uniform(-1, 1, 2)]
    for u in torque[:-1]:
        states.append(arm(states[-1], [u], gain) + np.array([0, rng.normal(bias, 0.003)]))
    return {"time": DT * np.arange(steps), "angle": rng.normal(np.array(states)[:, 0], 0.005), "torque": torque}


def known(x, u, p):
    stiffness, gain = p
    return [x[0] + DT * x[1], x[1] + DT * (gain * u[0] - stiffness * np.sin(x[0]) - x[1])]


constants = {"stiffness": (0.5, 5), "gain": (0.3, 2)}
plant = gpc.Plant(known, dt=DT, states=STATES, inputs=INPUTS, parameters=constants, outputs=["angle"])
logs = [gpc.read_log(record(np.random.default_rng(run)), plant, name=f"run {run}") for run in range(8)]
model = gpc.UncertainPlant(plant, unknown=["stiffness"], varying=["gain"]).fit(logs)

start = {"angle": (-1.2, 1.2), "rate": (-1.5, 1.5)}
mpc = gpc.RobustMPC(plant.fix(model.typical_parameters), horizon=10, Q=[10, 1], R=[1], start=start)
options = {"model": model}
controller = gpc.distill(mpc, model=model, risk=0.01, confidence=0.99)

true_plant = gpc.Plant(arm, dt=DT, states=STATES, inputs=INPUTS)
x0 = [1.0, 0.0]
steps = 60
