"""How much of the starts a proof covers, and how long it takes."""

import resource
import time

import numpy as np
from figures import Table, duration, main
from hostile import edge_starts, failures

import gpcontrol as gpc
from gpcontrol.examples import cartpole_balance, pendulum, servo

SAMPLES, ATTACKS, SECONDS = 4000, 30_000, 30


def lagging_pendulum():
    """Three arguments, with a torque that lags behind its command."""

    def dynamics(x, u):
        return [*pendulum.pendulum(x, x[2:]), x[2] + 0.5 * (u[0] - x[2])]

    states = pendulum.plant.states.limits | {"torque": (-5, 5)}
    plant = gpc.Plant(dynamics, dt=0.1, states=states, inputs={"command": (-5, 5)})
    return gpc.RobustMPC(plant, horizon=20, Q=[10, 1, 0.1], R=[1])


def row(name, mpc):
    controller, rng = gpc.distill(mpc, risk=0.01, progress=False), np.random.default_rng(0)
    began = time.perf_counter(), time.process_time()
    proof = gpc.prove(controller, mpc, seconds=SECONDS, progress=False)
    spent = map(duration, np.subtract([time.perf_counter(), time.process_time()], began))
    starts = mpc.start.sample(rng, SAMPLES)
    feasible = starts[np.isfinite(mpc.label(starts).inputs[:, 0])]
    broken = failures(controller, mpc, edge_starts(proof, ATTACKS, rng), steps=400, stay=3).sum() if proof.share else 0
    shares = [proof.share, proof.simulated_share, proof.contains(feasible).mean()]
    return [name, len(mpc.start), *spent, *(f"{share:.1%}" for share in shares), broken]


def measure():
    method = (
        f"`prove` on all cores with `seconds={SECONDS}`, where the default is 240. Feasible starts are those of "
        f"{SAMPLES:,} that the MPC solves. "
        f"The last column counts failures in {ATTACKS:,} runs from the corners and faces of proved cells."
    )
    columns = ["Problem", "Arguments", "Time", "Processor time"]
    columns += ["Proved", "Succeed in simulation", "Proved of the feasible", "Failed"]
    problems = {
        "pendulum": pendulum.mpc,
        "pendulum with a lagging torque": lagging_pendulum(),
        "servo": servo.mpc,
        "cartpole-balance": cartpole_balance.mpc,
    }
    rows = [row(*problem) for problem in problems.items()]
    method += f" Memory peaked at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB over all of them."
    return [Table("Proofs", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
