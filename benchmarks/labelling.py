"""The time of a label, against plain Fatrop on the same program."""

import time
from importlib import import_module

import casadi as ca
import numpy as np
from figures import Table, duration, main

from gpcontrol.teachers import Outcome

EXAMPLES = ["quadcopter", "drone", "motor", "cartpole-balance", "van-de-vusse", "swing-up"]
STARTS = 200


def plain_fatrop(mpc, starts):
    """The processor time of all solves from the MPC's own first guess, and which of them converged."""
    nlp = mpc.nlp()
    options = {"print_time": False, "show_eval_warnings": False, "fatrop": {"print_level": 0, "max_iter": 150}}
    solver = ca.nlpsol("plain", "fatrop", nlp.problem, nlp.fatrop_options | options)
    spent, converged = 0.0, []
    for inputs in map(nlp.inputs, starts):
        before = time.process_time()
        solver(**inputs)
        spent += time.process_time() - before
        converged.append(solver.stats()["success"])
    return spent, np.array(converged)


def row(name, mpc, count=STARTS):
    starts = mpc.draw(np.random.default_rng(1), count)
    mpc.label(starts[:10])  # compiles and surveys
    before = time.process_time()
    outcomes = mpc.label(starts).outcomes
    every = time.process_time() - before
    feasible = starts[outcomes == Outcome.SOLVED]
    before = time.process_time()
    mpc.label(feasible)
    ours = time.process_time() - before
    theirs, converged = plain_fatrop(mpc, feasible)
    times = [duration(every / count), duration(ours / len(feasible)), duration(theirs / len(feasible))]
    return [name, *times, f"{theirs / ours:.3g}", np.sum(outcomes == Outcome.FAILED), np.sum(~converged)]


def measure():
    method = (
        f"The mean processor time over {STARTS} starts. Plain Fatrop solves `mpc.nlp()` with its default settings and "
        "at most 150 iterations, without compiling, on the feasible starts alone. It makes one local solve, whereas a "
        "label of `swing-up` is the best of a search."
    )
    columns = ["Example", "A label", "A feasible one", "Plain Fatrop", "Times faster", "Failed", "Fatrop failed"]
    rows = [row(name, import_module(f"gpcontrol.examples.{name.replace('-', '_')}").mpc) for name in EXAMPLES]
    return [Table("Labelling", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
