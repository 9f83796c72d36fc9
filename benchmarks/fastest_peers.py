"""A control step against the quickest embedded solvers: real-time iterations, DAQP, and TinyMPC.

With a stored controller of `problems/crazyflie_exact.py` as its argument, it races that alone.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import casadi as ca
import jinja2
import numpy as np
import peers
import real_time_iteration
from figures import Table, duration, main
from problems import crazyflie_exact
from scipy import linalg

import gpcontrol as gpc
from gpcontrol import expr
from gpcontrol.examples import drone, pendulum

HERE, CASADI = Path(__file__).resolve().parent, Path(ca.__file__).parent
TINYMPC = HERE.parent / "build/tinympc/tinympc/codegen/codegen_src"
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "templates"), undefined=jinja2.StrictUndefined)
FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-DNDEBUG", "-w"]
RUNS, STEPS, FLIGHTS = 100, 50, 12


def in_c(**functions):
    return expr.with_elementary("".join(expr.c_function(expr.to_graph(f), name) for name, f in functions.items()))


class Race:
    """One MPC, whose contenders make the same runs: from `starts`, and with the parameters of a `schedule`."""

    def __init__(self, mpc, starts, schedule, steps):
        self.mpc, self.plant, signature = mpc, mpc.plant, mpc.signature
        self.sizes = {"nx": len(self.plant.states), "nu": len(self.plant.inputs)}
        told = [signature.updated(starts, **signature.window(schedule, step)) for step in range(steps + 1)]
        self.arguments, self.best, x = np.stack(told, axis=1), 0.0, signature.blocks(starts).states
        for now in told[:-1]:
            u = mpc.label(now := signature.updated(now, states=x)).inputs
            x = self.plant.step(x, u, signature.blocks(now).parameters)
            self.best += mpc.stage_cost(now, u).sum()

    def timed(self, template, *more, prepare=lambda folder: None, **context):
        """The seconds of a step, and the closed-loop cost over the MPC's."""
        (runs, instants, size), signature, inputs = self.arguments.shape, self.mpc.signature, self.plant.inputs
        (now, u, _), later = self.mpc.symbols(), ca.SX.sym("later", size)
        x, p, *_ = signature.blocks(now)
        plant = ca.Function("plant", [now, u, later], [signature.updated(later, states=self.plant.function(x, u, p))])
        timer = {"plant": in_c(plant=plant), "arguments": size, "runs": runs, "steps": instants - 1}
        with tempfile.TemporaryDirectory() as folder:
            prepare(folder)
            for name, values in {template: context, "timer.c": timer}.items():
                Path(folder, name).write_text(TEMPLATES.get_template(f"{name}.j2").render(self.sizes | values))
            subprocess.run(["gcc", *FLAGS, "timer.c", template, *more, "-lm", "-o", "timer"], cwd=folder, check=True)
            numbers = np.frombuffer(subprocess.check_output([Path(folder, "timer")], input=self.arguments.tobytes()))
        (seconds,), arguments, u = np.split(numbers, [1, 1 + self.arguments.size])
        arguments, u = arguments.reshape(runs, instants, size)[:, :-1].reshape(-1, size), u.reshape(-1, len(inputs))
        assert np.all(np.abs(u - inputs.centre) <= 1.001 * inputs.radius), "an input left its limits"
        return seconds, self.mpc.stage_cost(arguments, u).sum() / self.best - 1

    def distilled(self, controller=None):
        controller = controller or gpc.distill(self.mpc, progress=False)
        return self.timed("distilled.c", "controller.c", prepare=controller.export_c)

    def riccati(self):
        """This peer may reorder its sums, which the certified code may not."""
        reordered = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
        return self.timed("riccati.c", *reordered, **real_time_iteration.context(self.mpc))


class Regulation(Race):
    """A race to rest, of an MPC with the weights `q` and `r` and no parameters."""

    def __init__(self, mpc, q, r):
        super().__init__(mpc, peers.feasible_states(mpc, 2 * RUNS)[0][:RUNS], np.empty((RUNS, 1, 0)), STEPS)
        self.q, self.r = np.diag(q), np.diag(r)
        self.x_rest, self.u_rest = (part[0] for part in mpc.steady_state(np.empty((1, 0))))
        self.a, self.b = self.plant.linearise(self.x_rest, self.u_rest)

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
    mpc = gpc.MPC(plant, horizon=10, Q=q, R=0.5, equilibrium=rest, start=drone.mpc.start.limits)
    return Regulation(mpc, q, [0.5] * 4)


def flights(stored=None):
    """The race of the Crazyflie, for the controller in the file `stored` or for a new one."""
    mpc, steps = crazyflie_exact.mpc, crazyflie_exact.options["steps"]
    missions = mpc.draw_missions(np.random.default_rng(1), FLIGHTS)
    race = Race(mpc, missions.arguments, missions.schedule, steps)
    controller = gpc.load(stored) if stored else gpc.distill(mpc, progress=False, **crazyflie_exact.options)
    return {"`crazyflie`": {"gpcontrol": race.distilled(controller), "Real-time iteration by Riccati": race.riccati()}}


def regulations():
    swing, flat = Regulation(pendulum.mpc, [10, 1], [1]), hover()
    return {
        "`pendulum`": {"gpcontrol": swing.distilled(), "Real-time iteration on DAQP": swing.daqp(linear=False)},
        "Linear hover": {"gpcontrol": flat.distilled(), "DAQP": flat.daqp(linear=True), "TinyMPC": flat.tinympc()},
    }


def measure():
    races = flights(*sys.argv[1:]) | ({} if sys.argv[1:] else regulations())
    rows = [
        [problem, name, duration(seconds), f"{seconds / found['gpcontrol'][0]:,.1f}", f"{cost:+.2%}"]
        for problem, found in races.items()
        for name, (seconds, cost) in found.items()
    ]
    method = (
        "The mean step along closed loops, all in C from `gcc -O3 -march=native`, with each call waiting for the last. "
        f"The Crazyflie has exact states and its preview, and flies {FLIGHTS} missions. Its real-time iteration is one "
        "Gauss-Newton step by multiple shooting in float64, with all the MPC's limits: vectorised derivatives, a "
        "Riccati recursion, and a dual active set. "
        f"The others make {RUNS} runs of {STEPS} steps. The pendulum's iteration is condensed, with no terminal set. "
        "The hover is `drone` linearised at rest, with horizon 10 and limits on its inputs alone. DAQP is the one in "
        "CasADi's wheel, warm-started. TinyMPC 0.0.8 has its default settings and a penalty of 0.3."
    )
    columns = ["Problem", "Controller", "Time", "Times gpcontrol's", "Closed-loop cost over the MPC's"]
    return [Table("Against the fastest peers", method, columns, rows)]


if __name__ == "__main__":
    main(measure)
