"""The guard: what certifying it takes, outside simulations of its C, a predictive safety filter, and the Cortex-M4."""

import argparse
import importlib
import tempfile
import time

import casadi as ca
import command
import cortex_m4
import guarded_loops
import numpy as np
from figures import Table, duration, main
from scipy import linalg

import gpcontrol as gpc
from gpcontrol.export._footprint import budgets

EXAMPLES = ["pendulum", "quadcopter", "drone", "buck"]
COMPILER = ("gcc", "-O3", "-march=native", "-fno-math-errno")
STEPS, FILTERED_STEPS = 500, 100
PASSED = 2e-3  # The change, in half-ranges, that IPOPT's accuracy leaves in an input which the filter passes.


def runge_kutta(slope, x, h, substeps):
    for _ in range(substeps):
        a = slope(x)
        b = slope(x + h / 2 * a)
        c = slope(x + h / 2 * b)
        x = x + h / 6 * (a + 2 * b + 2 * c + slope(x + h * c))
    return x


class Trials:
    """Some runs of an example's equations, which are integrated here. `buck` has its noise, delay and unknowns."""

    def __init__(self, name, rng, count):
        self.name, self.rng, self.count = name, rng, count
        self.example = importlib.import_module(f"gpcontrol.examples.{name}")
        self.mpc = self.example.mpc
        self.plant = self.example.model.plant if name == "buck" else self.mpc.plant
        self.limits = self.plant.states.low, self.plant.states.high
        self.x, self.p = np.hsplit(self.mpc.start.sample(rng, count), [len(self.plant.states)])
        self.waiting = np.zeros((count, 1))

    def read(self, x):
        return self.rng.normal(x, [0.01, 0.02]) if self.name == "buck" else x

    def step(self, x, u):
        equations, dt = getattr(self.example, self.name), self.plant.dt
        if self.name == "pendulum":
            return np.transpose(equations(x.T, u.T))
        if self.name == "buck":
            u, self.waiting = self.waiting, u
            x = runge_kutta(lambda x: np.transpose(equations(x.T, u.T, self.p.T)), x, dt / 4, 4)
            return self.rng.normal(x, 0.002)
        substeps = self.plant.ode.substeps
        return runge_kutta(lambda x: np.transpose(equations(x.T, u.T)), x, dt / substeps, substeps)

    def pilots(self, reach, *, rough):
        """A brisk LQR, which knows no limit, flies to targets within `reach` half-ranges that jump every 50 steps.

        With `rough`, a third of the pilots add a chirp, and a third wander about the inputs' range instead.
        """
        plant, rng, count = self.plant, self.rng, self.count
        states, inputs, p = plant.states, plant.inputs, plant.parameters.centre
        x0, u0 = (each[0] for each in self.mpc.steady_state(p[None]))
        a, b = plant.linearise(x0, u0, p)
        q, r = np.diag(states.radius**-2.0), np.diag(0.3 * inputs.radius**-2.0)
        cost = linalg.solve_discrete_are(a, b, q, r)
        gain = np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)
        steered = np.isin(states.names, ["angle", "x", "y", "z", "v"])
        draws = states.centre + reach * states.radius * rng.uniform(-1, 1, (STEPS // 50 + 2, count, len(states)))
        targets, kinds = np.where(steered, draws, x0), rng.integers(3 if rough else 1, size=(count, 1))
        sweep, wander = rng.uniform(0, 0.003, (count, len(inputs))), np.zeros((count, len(inputs)))

        def pilot(t, y):
            wander[:] = 0.97 * wander + 0.25 * rng.normal(size=wander.shape)
            u = u0 + (targets[t // 50] - y) @ gain.T + (kinds == 1) * inputs.radius * np.sin(sweep * t * t)
            u = np.where(kinds == 2, inputs.centre + inputs.radius * wander, u)
            return np.clip(u, inputs.low, inputs.high)

        return pilot

    def fly(self, library, controller, pilot, steps, **options):
        wait = controller.certificate.guard["wait"]
        return guarded_loops.fly(library, self.step, self.read, pilot, self.x, self.limits, steps, wait=wait, **options)


class SafetyFilter:
    """The input nearest to a proposal from which some plan keeps the limits over the MPC's horizon, by IPOPT.

    It has no margin and no terminal set, so no filter on that horizon passes more. A solve starts from the last plan.
    """

    def __init__(self, mpc):
        plant, opti = mpc.plant, ca.Opti()
        self.opti, self.radius = opti, plant.inputs.radius
        self.x, self.u = opti.variable(len(plant.states), mpc.horizon), opti.variable(len(plant.inputs), mpc.horizon)
        self.now, self.wanted = opti.parameter(len(plant.states)), opti.parameter(len(plant.inputs))
        for k in range(mpc.horizon):
            opti.subject_to(self.x[:, k] == plant.function(self.x[:, k - 1] if k else self.now, self.u[:, k], []))
            opti.subject_to(opti.bounded(plant.states.low, self.x[:, k], plant.states.high))
            opti.subject_to(opti.bounded(plant.inputs.low, self.u[:, k], plant.inputs.high))
        self.rest = [each[0] for each in mpc.steady_state(np.empty((1, 0)))]
        opti.minimize(ca.sumsqr((self.u[:, 0] - self.wanted) / self.radius) + 1e-7 * ca.sumsqr(self.u - self.rest[1]))
        opti.solver("ipopt", {"print_time": False, "expand": True}, {"print_level": 0, "sb": "yes", "max_iter": 200})
        self.plan, self.seconds = self.rest, []

    def __call__(self, x, wanted):
        """None if it finds no plan."""
        for symbol, value in ((self.now, x), (self.wanted, wanted)):
            self.opti.set_value(symbol, value)
        for symbol, value in zip((self.x, self.u), self.plan, strict=True):
            self.opti.set_initial(symbol, np.broadcast_to(np.reshape(value, (symbol.shape[0], -1)), symbol.shape))
        start = time.process_time()
        try:
            found = self.opti.solve()
        except RuntimeError:
            self.plan = self.rest
            return None
        self.seconds.append(time.process_time() - start)
        self.plan = found.value(self.x), found.value(self.u)
        return np.reshape(self.plan[1], self.u.shape)[:, 0]


def simulated(name, controller, library, runs):
    """Starts are drawn until so many runs have counted."""
    rng, counted, broke = np.random.default_rng(1), 0, 0
    while counted < runs:
        trials = Trials(name, rng, min(runs - counted + 50, 2000))
        flights = trials.fly(library, controller, trials.pilots(1.5, rough=True), STEPS)
        counted, broke = counted + flights.counted.sum(), broke + flights.broke.sum()
    return f"{broke} of {counted:,}"


def filtered(name, controller, library, runs):
    """The filter flies the same pilots from the same starts, and is also asked about each step of the guard's runs."""
    for where, reach in (("inside", 0.9), ("outside", 1.5)):
        trials = Trials(name, np.random.default_rng(2), 5 * runs)
        pilot, peer, radius = trials.pilots(reach, rough=False), SafetyFilter(trials.mpc), trials.plant.inputs.radius
        flights = trials.fly(library, controller, pilot, FILTERED_STEPS, keep=True)
        same, own = [], []
        for row in np.flatnonzero(flights.counted)[:runs]:
            for y, wanted, u, _ in flights.record:
                if (theirs := peer(y[row].astype(float), wanted[row].astype(float))) is not None:
                    same.append([np.linalg.norm((each - wanted[row]) / radius) for each in (u[row], theirs)])
            x = trials.x[[row]]
            for t in range(FILTERED_STEPS):
                wanted = pilot(t, x)[row]
                if (theirs := peer(x[0], wanted)) is None:
                    break
                own.append(np.linalg.norm((theirs - wanted) / radius))
                x = trials.step(x, theirs[None])
        ours, theirs = np.transpose(same)
        yield [
            f"`{name}`",
            where,
            f"{np.mean(theirs < PASSED):.1%}",
            f"{np.mean(ours[theirs < PASSED] < 1e-6):.1%}",
            *(f"{np.mean(changes):.4f}" for changes in (ours, own, theirs)),
            duration(flights.seconds_a_call),
            duration(np.median(peer.seconds)),
        ]


def on_the_board(name, controller, library, folder):
    trials = Trials(name, np.random.default_rng(3), 20)
    flights = trials.fly(library, controller, trials.pilots(1.5, rough=False), FILTERED_STEPS, keep=True)
    row = np.flatnonzero(flights.counted)[0]
    y, wanted, u, _ = (np.array(each)[:, row] for each in zip(*flights.record, strict=True))
    board = cortex_m4.run(controller, np.hstack([y, wanted]), folder, "guard")
    assert not board.selftest
    assert board.inputs.tobytes() == u.tobytes()
    stack, operations = budgets(controller.formula)["guard"]
    return [f"{board.instructions:,.0f}", f"{operations:,}", f"{board.stack:,}", f"{stack:,}"]


def measure():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="NAME[=FILE.gpc]", help=f"some of {', '.join(EXAMPLES)}")
    parser.add_argument("--runs", type=int, default=10_000, help="of the outside simulation")
    parser.add_argument("--filtered", type=int, default=5, help="runs on which the safety filter is asked too")
    options, claims, peers, costs = parser.parse_args(), [], [], []
    for name, _, stored in (word.partition("=") for word in options.rows or EXAMPLES):
        if stored:
            controller, times = gpc.load(stored), ["", ""]
        else:
            plain, guarded = command.distill(name), command.distill(name, "--guard")
            controller, times = guarded.controller, [duration(plain.seconds), duration(guarded.seconds)]
        claim, steps = controller.certificate.claim("guarded"), controller.certificate.guard["steps"]
        with tempfile.TemporaryDirectory() as folder:
            library = guarded_loops.build(controller, folder, COMPILER)
            outside = simulated(name, controller, library, options.runs)
            claims.append([f"`{name}`", *times, f"{claim.failures} of {claim.trials:,}", steps, outside])
            peers += filtered(name, controller, library, options.filtered) if name != "buck" else []
            costs.append([f"`{name}`", *on_the_board(name, controller, library, folder)])
    return [
        Table(
            "The guard",
            "Each time is a whole `gpcontrol distill` at risk 0.001, from an empty cache. The outside runs are of the "
            f"exported C for {STEPS} steps, in float64 simulations under LQRs, chirps and random walks.",
            ["Example", "Without a guard", "With one", "Test runs broken", "Their steps", "Outside runs broken"],
            claims,
        ),
        Table(
            "The guard and a predictive safety filter",
            "A guarded LQR flies to targets inside or outside the limits. The filter flies the same pilots, and "
            "is also asked about the guard's own states and proposals, which gives the shares that pass. "
            "It has the MPC's horizon, no margin and no terminal set, and IPOPT solves it from "
            "the last plan. A change is the mean distance from the proposal, in half-ranges.",
            ["Example", "Targets", "Filter passes", "Of those, guard passes", "Guard's change", "Filter's change",
             "Filter's change at the guard's states", "Guard's time", "Filter's time"],
            peers,
        ),
        Table(
            "The guard on a Cortex-M4",
            "The mean over one run towards targets outside the limits, counted in QEMU, beside the header's bounds.",
            ["Example", "M4 instructions", "Most operations", "Stack, bytes", "Most stack"],
            costs,
        ),
    ]  # fmt: skip


if __name__ == "__main__":
    main(measure)
