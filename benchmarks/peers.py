"""The solvers and approximations that a distilled controller is compared with."""

import contextlib
import pickle
import sys
import tempfile
import time
import warnings
from pathlib import Path

import casadi as ca
import numpy as np
from scipy import linalg

from gpcontrol import kernels

EPOCHS = 3000


def feasible_states(mpc, count, seed=1):
    """Uniform states where the MPC is solved, and its inputs there."""
    states = mpc.start.sample(np.random.default_rng(seed), count)
    labels = mpc.label(states)
    return states[labels.outcomes == 0], labels.inputs[labels.outcomes == 0]


def solve_seconds(mpc, states, method, warm=False):
    """The mean time of a solve, through CasADi's buffers so that Python's overhead is left out."""
    nlp = mpc.nlp()
    if method == "ipopt":
        options = {"ipopt.print_level": 0, "ipopt.sb": "yes"}
    else:
        settings = {"print_level": 0} | ({"mu_init": 1e-6} if warm else {})
        compiled = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O2", "-march=native"]}}
        options = nlp.fatrop_options | compiled | {"fatrop": settings}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        solver = ca.nlpsol("peer", method, nlp.problem, options | {"print_time": False})
        buffer, solve = solver.buffer()
        solution, total = np.zeros(solver.numel_out("x")), 0.0
        buffer.set_res(0, solution.data)
        for state in states:
            inputs = {name: np.array(value, dtype=float) for name, value in nlp.inputs(state).items()}
            for name, value in inputs.items():
                buffer.set_arg(solver.index_in(name), value.data)
            if warm:
                solve()
                inputs["x0"][:] = solution
            start = time.perf_counter()
            solve()
            total += time.perf_counter() - start
        del buffer, solve, solver
    return total / len(states)


def plain_loop(states, inputs, tolerance):
    """The paper's fit: the arcsine kernel, and the worst label added until none is off by more than the tolerance."""
    kernel, chosen, errors = kernels.Arcsine(lengthscale=0.01, bias=100), [], np.abs(inputs[:, 0])
    cross = np.empty((len(states), 0))
    while errors.max() > tolerance and len(chosen) < 1000:
        chosen.append(errors.argmax())
        cross = np.hstack([cross, kernel(states, states[chosen[-1:]])])
        weights = linalg.solve(cross[chosen] + 1e-10 * np.eye(len(chosen)), inputs[chosen], assume_a="sym")
        errors = np.abs(cross @ weights - inputs)[:, 0]
    return lambda batch: kernel(batch, states[chosen]) @ weights, len(chosen)


class Network:
    """do-mpc's approximate MPC with its default network and trainer, on the labels given."""

    def __init__(self, teacher):
        warnings.simplefilter("ignore")
        import do_mpc
        import torch

        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.teacher, plant = teacher, teacher.plant
        # The network reads only the sizes and limits of the MPC that it is given.
        model = do_mpc.model.Model("discrete")
        x = model.set_variable("_x", "x", (len(plant.states), 1))
        model.set_variable("_u", "u", (len(plant.inputs), 1))
        model.set_rhs("x", x)
        model.setup()
        mpc = do_mpc.controller.MPC(model)
        for kind, box in (("x", plant.states), ("u", plant.inputs)):
            mpc.bounds["lower", f"_{kind}", kind], mpc.bounds["upper", f"_{kind}", kind] = box.low, box.high
        if teacher.signature.previous:
            mpc.set_rterm(u=1.0)
        self.approximation = do_mpc.approximateMPC.ApproxMPC(mpc)
        with contextlib.redirect_stdout(sys.stderr):
            self.approximation.setup()
        self.bytes = 4 * self.approximation.net.count_params()

    def train(self, arguments, inputs):
        import do_mpc

        x, *_, previous = self.teacher.signature.blocks(arguments)
        trainer = do_mpc.approximateMPC.Trainer(self.approximation)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            Path(folder, "set").mkdir()
            Path(folder, "set", "data_set_opt.pkl").write_bytes(
                pickle.dumps({"x0": x, "u0": inputs, "u_prev": previous})
            )
            vars(trainer.settings).update(
                dataset_name="set", n_epochs=EPOCHS, data_dir=folder, results_dir=folder, print_frequency=EPOCHS
            )
            trainer.setup()
            trainer.default_training()
        return self

    def __call__(self, arguments):
        import torch

        net = self.approximation
        return net.clip_control_actions(
            net.rescale_outputs(net.predict(net.scale_inputs(torch.tensor(arguments))))
        ).numpy()
