"""Distilling the larger examples at their full size."""

import command
import numpy as np
import peers
from control_step import c_seconds
from figures import Table, duration, main

from gpcontrol.examples import van_de_vusse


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
        f"Each is fitted on 2,500 solves, and these are its errors on {len(states):,} fresh states. The network is "
        f"do-mpc's default, trained for {peers.EPOCHS:,} epochs.",
        ["", "F, median", "F, 99.9th percentile", "Q, median", "Q, 99.9th percentile"],
        rows,
    )


def measure():
    runs = {
        name: command.distill(name)
        for name in ("pendulum-published", "reactor", "van-de-vusse", "servo", "cartpole-balance")
    }
    rows = []
    for name, (controller, seconds, megabytes) in runs.items():
        certificate = controller.certificate
        step = c_seconds(controller, controller.formula.box.sample(np.random.default_rng(0), 1000))
        rows.append(
            [f"`{name}`", f"at risk {certificate.risk:g}" if certificate.certified else "no",
             *(f"{c.risk_bound:.2g}" for c in certificate.claims), certificate.points, f"{certificate.solves:,}",
             duration(seconds), f"{megabytes:,.0f} MB", f"{command.code_bytes(controller):,}", duration(step)]
        )  # fmt: skip
    examples = Table(
        "The other examples",
        "`gpcontrol distill NAME` with seed 0. `van-de-vusse` has no tolerance, so it is measured only once. "
        "Bytes are code and data under `gcc -Os`.",
        [
            "",
            "Certified",
            "`error` bound",
            "`closed_loop` bound",
            "Points",
            "Solves",
            "Time",
            "Memory",
            "Bytes",
            "C step",
        ],
        rows,
    )
    return [examples, against_the_network(runs["van-de-vusse"].controller)]


if __name__ == "__main__":
    main(measure)
