"""What `run.py` has Windows' Python do, after the command has distilled the pendulum into `made`."""

import subprocess
import sys
import time
from pathlib import Path

import fmpy
import numpy as np

import gpcontrol as gpc
from gpcontrol.examples import pendulum


def answers(law, controller, mpc):
    arguments = mpc.start.sample(np.random.default_rng(0), 100_000)
    np.savez(f"{law}.npz", arguments=arguments, inputs=controller(arguments), accepted=controller.check(arguments))


def train_on_runs():
    """A network, and the solver of a plant that is given as an ODE, each have C of their own."""
    cart = gpc.Plant.from_ode(
        lambda x, u: [x[1], u[0] - 0.3 * np.sin(x[0])],
        dt=0.1,
        states={"position": (-1, 1), "speed": (-2, 2)},
        inputs={"force": (-2, 2)},
    )
    start = {"position": (-0.5, 0.5), "speed": (-0.5, 0.5)}
    mpc = gpc.MPC(cart, horizon=15, Q=[10, 1], R=[1], margin=0.03, start=start)
    controller = gpc.distill(mpc, match="runs", risk=0.05, confidence=0.9, workers=1)
    controller.save("network.gpc")
    answers("network", controller, mpc)


def the_fmu(controller):
    """It was built on Linux."""
    result = fmpy.simulate_fmu("controller.fmu", stop_time=0.2, start_values={"angle": 0.25, "rate": -0.5})
    assert result["torque"][-1] == controller([0.25, -0.5])[0]


def fit_and_forecast():
    plant = gpc.Plant(
        lambda x, u, p: [x[0] + 0.3 * u[0] - p[0] * np.sqrt(x[0])],
        dt=1.0,
        states={"level": (0, 4)},
        inputs={"pump": (0.2, 1)},
        parameters={"drain": (0.01, 1)},
    )
    rng = np.random.default_rng(0)
    for run in range(4):
        pump, level = np.repeat(rng.uniform(0.2, 1, 12), 10), [1.0]
        for u in pump[:-1]:
            level.append(plant.step([level[-1]], [u], [0.16])[0] + 0.02 * np.sin(6 * u) + rng.normal(0, 0.005))
        table = np.column_stack([np.arange(len(pump)), rng.normal(level, 0.02), pump])
        np.savetxt(f"run {run}.csv", table, delimiter=",", header="time,level,pump")
    logs = [gpc.read_log(path, plant) for path in sorted(Path().glob("run *.csv"))]
    model = gpc.UncertainPlant(plant, unknown=["drain"]).fit(logs, workers=2)
    model.save("model.gpc")
    print(model.verdict)
    result = gpc.forecast(model, lambda x: [0.6 + 0.8 * (1.3 - x[0])], x0=[1.0], steps=40, workers=2)
    assert abs(result.mean[-1, 0] - 1.3) < 0.1
    print(result)


def kill_a_run():
    """`run.py` then looks for its workers."""
    command = [sys.executable, "-m", "gpcontrol", "distill", "pendulum", "--workers", "2", "--seed", "1", "-o", "cut"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert b"solves" in process.stderr.readline()  # The first round is over, so the workers are up.
        time.sleep(0.5)
        process.kill()


if __name__ == "__main__":
    made = gpc.load("made/controller.gpc")
    answers("kernel", made, pendulum.mpc)
    train_on_runs()
    the_fmu(made)
    fit_and_forecast()
    kill_a_run()
