"""A control step against the quickest embedded solvers: a real-time iteration on DAQP, DAQP itself, and TinyMPC."""

import subprocess
import tempfile
from pathlib import Path

import casadi as ca
import jinja2
import numpy as np
import peers
from figures import Table, duration, main
from scipy import linalg

import gpcontrol as gpc
from gpcontrol import expr
from gpcontrol.examples import drone, pendulum

HERE, CASADI = Path(__file__).resolve().parent, Path(ca.__file__).parent
TINYMPC = HERE.parent / "build/tinympc/tinympc/codegen/codegen_src"
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "templates"), undefined=jinja2.StrictUndefined)
FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-DNDEBUG", "-w"]
RUNS, STEPS = 100, 50


def in_c(**functions):
    return expr.with_elementary("".join(expr.c_function(expr.to_graph(f), name) for name, f in functions.items()))


class Race:
    """One MPC with the weights `q` and `r`, whose contenders run from the same starts."""

    def __init__(self, mpc, q, r):
        self.mpc, self.plant, self.q, self.r = mpc, mpc.plant, np.diag(q), np.diag(r)
        self.sizes = {"nx": len(q), "nu": len(r)}
        self.starts = peers.feasible_states(mpc, 2 * RUNS)[0][:RUNS]
        self.x_rest, self.u_rest = (part[0] for part in mpc.steady_state(np.empty((1, 0))))
        self.a, self.b = self.plant.linearise(self.x_rest, self.u_rest)
        x, self.best = self.starts, 0.0
        for _ in range(STEPS):
            u = mpc.label(x).inputs
            x, self.best = self.plant.step(x, u), self.best + mpc.stage_cost(x, u).sum()

    def timed(self, template, *more, prepare=lambda folder: None, **context):
        """The seconds of a step, and the closed-loop cost over the MPC's."""
        nx, nu = self.sizes.values()
        timer = {"plant": in_c(plant=self.plant.function), "runs": RUNS, "steps": STEPS}
        with tempfile.TemporaryDirectory() as folder:
            prepare(folder)
            for name, values in {template: context, "timer.c": timer}.items():
                Path(folder, name).write_text(TEMPLATES.get_template(f"{name}.j2").render(self.sizes | values))
            subprocess.run(["gcc", *FLAGS, "timer.c", template, *more, "-lm", "-o", "timer"], cwd=folder, check=True)
            numbers = np.frombuffer(subprocess.check_output([Path(folder, "timer")], input=self.starts.tobytes()))
        (seconds,), x, u = np.split(numbers, [1, 1 + RUNS * (STEPS + 1) * nx])
        x = x.reshape(RUNS, -1, nx)[:, :-1].reshape(-1, nx)
        inputs = self.plant.inputs
        assert np.all(np.abs(u.reshape(-1, nu) - inputs.centre) <= 1.001 * inputs.radius), "an input left its limits"
        return seconds, self.mpc.stage_cost(x, u.reshape(-1, nu)).sum() / self.best - 1

    def distilled(self):
        return self.timed("distilled.c", "controller.c", prepare=gpc.distill(self.mpc, progress=False).export_c)

    def daqp(self, *, linear):
        """Gauss-Newton on the plan, by single shooting. A linear problem is factorised once, with no state limits."""
        (nx, nu), horizon, plant = self.sizes.values(), self.mpc.horizon, self.plant
        start, plan = ca.SX.sym("x", nx), ca.SX.sym("plan", nu * horizon)
        states = [start]
        for u in ca.vertsplit(plan, nu):
            states.append(plant.function(states[-1], u, []))
        path = ca.vertcat(*states[1:])
        slope = ca.jacobian(path, plan)
        last = linalg.solve_discrete_are(self.a, self.b, self.q, self.r)
        q = ca.sparsify(ca.DM(linalg.block_diag(*[self.q] * (horizon - 1), last)))
        r = ca.sparsify(ca.DM(np.kron(np.eye(horizon), self.r)))
        offset = ca.substitute(path, plan, 0 * plan) if linear else path - slope @ plan
        gradient = (q @ slope).T @ (offset - np.tile(self.x_rest, horizon)) - r @ np.tile(self.u_rest, horizon)
        limits = np.reshape([list(self.mpc.limits(k + 1).values())[:nx] for k in range(horizon)], (-1, 2))
        bounds = np.tile(np.transpose(list(self.mpc.limits(0).values())[nx:]), horizon)
        sides = [ca.vertcat(bounds[i], *([] if linear else [limits[:, i] - offset])) for i in (0, 1)]
        results = [slope.T @ q @ slope + r, ca.SX(0, 1) if linear else slope.T, gradient, *sides]
        functions = {"condense": ca.Function("f", [start, plan], ca.cse([ca.densify(ca.SX(m)) for m in results]))}
        if linear:
            gain, at_zero = ca.Function("f", [start], [ca.jacobian(gradient, start), gradient])(0)
            functions["gradient"] = ca.Function("f", [start], [ca.densify(ca.sparsify(gain) @ start + at_zero)])
        # The timed code is optimised however long it is.
        condense = in_c(**functions).replace('optimize("O0")', 'optimize("O0")' if linear else "hot")
        sizes = {"size": plan.numel(), "rows": sides[0].numel(), "rest": self.u_rest}
        library = [f"-I{CASADI}/include/daqp", f"{CASADI}/libdaqpstat.a"]
        return self.timed("daqp.c", *library, condense=condense, linear=linear, **sizes)

    def tinympc(self):
        inputs, horizon = self.plant.inputs, self.mpc.horizon
        low, high = (np.tile((side - self.u_rest)[:, None], horizon) for side in (inputs.low, inputs.high))
        model = {"a": self.a, "b": self.b, "q": self.q, "r": self.r, "rest": self.u_rest[:, None], "horizon": horizon}
        include = [f"-I{TINYMPC}/{folder}" for folder in ("tinympc", "include", "include/Eigen")]
        return self.timed("tinympc.cpp", *include, "-lstdc++", low=low, high=high, rho=0.3, **model)


def hover():
    """The drone, linearised at rest, with limits on its inputs alone."""
    (x,), (u,) = drone.mpc.steady_state(np.empty((1, 0)))
    a, b = drone.plant.linearise(x, u)
    states, q = dict.fromkeys(drone.plant.states.names, (-50, 50)), [10, 10, 10, 1, 1, 2, 1, 1, 1, 0.1, 0.1, 0.1]
    plant = gpc.Plant(lambda s, v: a @ s + b @ (v - u), dt=0.05, states=states, inputs=drone.plant.inputs.limits)
    rest = dict.fromkeys("xyzc", 0)
    return Race(gpc.MPC(plant, horizon=10, Q=q, R=0.5, equilibrium=rest, start=drone.mpc.start.limits), q, [0.5] * 4)


def measure():
    swing, flat = Race(pendulum.mpc, [10, 1], [1]), hover()
    races = {
        "`pendulum`": {"gpcontrol": swing.distilled(), "Real-time iteration on DAQP": swing.daqp(linear=False)},
        "Linear hover": {"gpcontrol": flat.distilled(), "DAQP": flat.daqp(linear=True), "TinyMPC": flat.tinympc()},
    }
    rows = [
        [problem, name, duration(seconds), f"{seconds / found['gpcontrol'][0]:,.1f}", f"{cost:+.2%}"]
        for problem, found in races.items()
        for name, (seconds, cost) in found.items()
    ]
    method = (
        f"The mean step along {RUNS} closed loops of {STEPS} steps, all in C from `gcc -O3 -march=native`, with each "
        "call waiting for the last. The real-time iteration is one condensed Gauss-Newton step with no terminal set. "
        "The hover is `drone` linearised at rest, with horizon 10 and limits on its inputs alone. DAQP is the one in "
        "CasADi's wheel, warm-started. TinyMPC 0.0.8 has its default settings and a penalty of 0.3."
    )
    columns = ["Problem", "Controller", "Time", "Times gpcontrol's", "Closed-loop cost over the MPC's"]
    return [Table("Against the fastest peers", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
