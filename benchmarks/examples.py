"""Distilling the larger examples at their full size."""

import command
import numpy as np
import peers
from control_step import c_seconds
from figures import Table, duration, main

from gpcontrol.examples import van_de_vusse

EXAMPLES = [
    "pendulum", "quadcopter", "motor", "servo", "cartpole-balance", "drone", "van-de-vusse-warm", "swing-up",
    "pendulum-published", "reactor",
]  # fmt: skip


def against_the_network(controller):
    mpc = van_de_vusse.mpc
    network = peers.Network(mpc).train(*peers.feasible_states(mpc, 2500, seed=2))
    states, inputs = peers.feasible_states(mpc, 6000)
    rows = []
    for name, policy in (("gpcontrol", controller), ("do-mpc's network", network)):
        quantiles = np.quantile(np.abs(policy(states) - inputs), [0.5, 0.999], axis=0)
        rows.append([name, *(f"{value:,.{2 if value < 100 else 0}f}" for value in quantiles.T.ravel())])
    return Table(
        "Van de Vusse against do-mpc's network",
        f"Each is fitted to the inputs of 2,500 solves, and these are its errors on {len(states):,} fresh "
        f"states. The network is do-mpc's default, trained for {peers.EPOCHS:,} epochs.",
        ["", "F, median", "F, 99.9th percentile", "Q, median", "Q, 99.9th percentile"],
        rows,
    )


def row(name, run):
    controller, certificate = run.controller, run.controller.certificate
    step = c_seconds(controller, controller.formula.box.sample(np.random.default_rng(0), 1000))
    cost = certificate.cost and f"{certificate.cost['excess']:+.2%} ± {certificate.cost['standard_error']:.2%}"
    return [
        f"`{name}`", certificate.match, f"at risk {certificate.risk:g}" if certificate.certified else "no", cost or "",
        certificate.points, f"{certificate.training_solves:,}", f"{certificate.solves:,}", duration(run.seconds),
        f"{run.megabytes:,.0f} MB", f"{command.code_bytes(controller):,}", duration(step),
    ]  # fmt: skip


def measure():
    examples = Table(
        "The examples",
        "`gpcontrol distill NAME` with seed 0. Bytes are code and data under `gcc -Os`.",
        ["", "Held to", "Certified", "Cost over the MPC's", "Points or units", "Training solves", "All solves", "Time",
         "Memory", "Bytes", "C step"],
        [row(name, command.distill(name)) for name in EXAMPLES],
    )  # fmt: skip
    return [examples, against_the_network(command.distill("van-de-vusse", "--match", "inputs").controller)]


if __name__ == "__main__":
    main(measure)
