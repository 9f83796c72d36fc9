"""The Van de Vusse reactor's inputs, as fitted here and by do-mpc's network."""

import numpy as np
import peers
from figures import Table, main

import gpcontrol as gpc
from gpcontrol.examples.van_de_vusse import mpc

SEEDS = 5
# The default 2,500 solves for training. The test that follows has no say in the fit, so it is kept short.
SHORT_TEST = {"training_solves": 2500, "max_solves": 2700, "risk": 0.2, "confidence": 0.9}


def measure():
    policies = {"do-mpc's network": peers.Network(mpc).train(*peers.feasible_states(mpc, 2500, seed=2))}
    for seed in range(SEEDS):
        policies[f"gpcontrol, seed {seed}"] = gpc.distill(mpc, match="inputs", seed=seed, **SHORT_TEST)
    states, inputs = peers.feasible_states(mpc, 6000)
    rows = []
    for name, policy in policies.items():
        quantiles = np.quantile(np.abs(policy(states) - inputs), [0.5, 0.999], axis=0)
        rows.append([name, *(f"{value:,.{2 if value < 100 else 0}f}" for value in quantiles.T.ravel())])
    method = (
        f"Each is fitted to the inputs of 2,500 solves, and these are its errors on {len(states):,} fresh states. "
        f"The network is do-mpc's default, trained for {peers.EPOCHS:,} epochs. gpcontrol has `--match inputs`."
    )
    columns = ["", "F, median", "F, 99.9th percentile", "Q, median", "Q, 99.9th percentile"]
    return [Table("Van de Vusse against do-mpc's network", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
