"""The optimal control problem, written out by multiple shooting.

Each step has its own variables: the state `z`, the input `u`, the nodes of an implicit step, one for each kink of the
cost, and one for its norm, in that order. The last step has no input and no nodes. The *data* of a step are the scaled
start of the plan, the parameters and the steady `z` and `u` at that step, and the share of the margin in force there.
A solve takes a row of these for each step, and two *settings*: the weight of the cost, and how far the start of an
elastic program moves for one unit of cost.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from gpcontrol.arrays import Array
from gpcontrol.expr import evaluate, to_graph
from gpcontrol.mpc._cost import Cost, Terminal
from gpcontrol.mpc._kinks import MOST, smoothed
from gpcontrol.mpc._margin import Margin, phased_in
from gpcontrol.mpc._system import System
from gpcontrol.mpc.solvers import SLACK, Bounded, Integration, Program, Stage
from gpcontrol.plant import physical

# A norm is sqrt(square + _SMOOTHING), with the square in units of its typical size.
_SMOOTHING = 1e-10
# A bound that keeps the variable of a norm positive. It is half of the least norm, so it is never reached.
_SHORTEST = np.sqrt(_SMOOTHING) / 2
# The operations of a step times its variables, past which its unrolled derivatives take too long to build.
_MOST_UNROLLED = 100_000
_ARITHMETIC = {"input", "constant", "add", "sub", "mul", "div", "neg", "sq", "twice"}
_NONE = ca.SX(0, 1)


class Data(NamedTuple):
    """The parts of a step's data, in their order."""

    start: Any
    p: Any
    steady_z: Any
    steady_u: Any
    share: Any


@dataclass(frozen=True)
class ControlProblem:
    """`low` and `high`, (horizon + 1, n_limited), are the limits in force at each step, in the order of `system.names`.

    With `limit_nodes`, the plant's limits also hold at the nodes of an implicit step. The `margin` has already narrowed
    those limits, and adds its rows for curved constraints.
    """

    system: System
    cost: Cost
    terminal: Terminal
    low: Array
    high: Array
    limit_nodes: bool
    margin: Margin

    @property
    def horizon(self) -> int:
        return len(self.low) - 1

    @functools.cached_property
    def nodes(self) -> int:
        """How many variables an implicit step adds."""
        collocation = self.system.plant.collocation
        return 0 if collocation is None else int(collocation.numel_in(3))

    @property
    def convex(self) -> bool:
        """Whether the model and limits are linear and the rest convex quadratic, so that a local solve is global."""
        system, terminal = self.system, self.terminal
        (z, u, _), (_, p, *steady, _) = system.symbols(), self.symbols()
        both = ca.vertcat(z, u)
        terms = [self.cost.function(z, u, p, *steady)]
        terms += [function(z, p, steady[0]) for function in (terminal.cost, terminal.region) if function is not None]
        model = ca.vertcat(system.step(z, u, p), system.limited(z, u, p))
        # Derivatives do not see a jump, as that of np.where or np.floor.
        graph = to_graph(ca.Function("all", [z, u, p, *steady], [ca.densify(ca.vertcat(model, *terms))]))
        if not {node[0] for node in graph["nodes"]} <= _ARITHMETIC or not ca.is_linear(model, both):
            return False
        hessians = [ca.hessian(term, both)[0] for term in terms]
        return all(h.is_constant() and np.linalg.eigvalsh(ca.DM(h).full())[0] >= -1e-9 for h in hessians)

    @property
    def is_large(self) -> bool:
        """Whether a step is one of an explicit ODE method, and too large to be differentiated unrolled."""
        system = self.system
        size = system.step.n_instructions() * (system.nz + system.nu)
        return system.plant.ode is not None and not self.nodes and size > _MOST_UNROLLED

    @property
    def input_limits(self) -> tuple[Array, Array]:
        """The least and the largest scaled inputs (horizon, nu)."""
        low, high = (side[:-1, self.system.input_rows] for side in self._bounds())
        return low, high

    @property
    def terminal_unit(self) -> float:
        """Beside norms, a terminal cost that the user wrote is in the units of a norm, not of its square."""
        return float(np.sqrt(self.cost.unit)) if self.cost.root and not self.terminal.root else self.cost.unit

    @functools.cached_property
    def _smoothed(self) -> tuple[ca.Function, ca.Function]:
        """The stage and terminal costs without kinks. Only a cost that ignores the steady state can have any."""
        z, u, p = self.system.split(self.system.samples())
        return smoothed(self.cost.function, [z, u, p, z, u]), smoothed(self.terminal.cost, [z, p, z])

    @functools.cached_property
    def _kinks(self) -> tuple[int, int]:
        """How many variables that adds to each step, and to the last."""
        running, last = (int(function.numel_out(1)) // 2 for function in self._smoothed)
        return running, last

    def admits(self, z: Array, p: Array) -> Any:
        """Whether each start (n, nz) is itself within the limits."""
        system = self.system
        values, rows = z[:, : system.nx], system.of_state
        if rows[system.nx :].any():
            values = evaluate(system.limited, z, np.zeros((len(z), system.nu)), p)[0][:, rows]
        return ((values >= self.low[0, rows] - SLACK) & (values <= self.high[0, rows] + SLACK)).all(axis=1)

    def elastic(self) -> Program:
        """The program without norms in which the start may move at a price. It is feasible wherever any start is."""
        n = self.system.nz
        up, down, give, data = ca.SX.sym("up", n), ca.SX.sym("down", n), ca.SX.sym("give"), self.symbols()
        results = [ca.sum1(up + down), data.start + give * (up - down)]
        parameters = ca.vertcat(*data, ca.SX.sym("weight"), give)
        entry = Stage.of(1, n, parameters, results, [Bounded(up, 0), Bounded(down, 0)], [Bounded(_NONE)])
        return Program([entry, self._running(norm=False), self._last(norm=False)])

    def plain(self, *, norm: bool) -> Program:
        """The program as a textbook writes it, with the start fixed by an equation."""
        running, n = self._running(norm), self.system.nz
        w, data = running.function.sx_in()
        cost, following, rows = running.function(w, data)
        function = ca.Function("first", [w, data], [cost, following, ca.vertcat(rows, w[:n] - data[:n])])
        row_low, row_high = (np.pad(bound[:1], ((0, 0), (0, n))) for bound in (running.row_low, running.row_high))
        first = Stage(function, n, running.low[:1], running.high[:1], row_low, row_high, running.integration)
        rest = {name: getattr(running, name)[1:] for name in ("low", "high", "row_low", "row_high")}
        return Program([first, replace(running, **rest), self._last(norm)])

    def guess(self, start: Array, steady_z: Array, steady_u: Array) -> Array:
        """The variables of the plain program without norms, with the distance from the steady state falling evenly.

        That state is given for each row and step: (n, horizon + 1, nz) and (n, horizon + 1, nu).
        """
        z = steady_z + self._shares[0] * (start[:, None] - steady_z[:, :1])
        u = z[:, 1:, self.system.nx :] if self.system.signature.previous else steady_u[:, :-1]
        return self.variables(z, u)

    def variables(self, z: Array, u: Array) -> Array:
        """The variables of the plain program without norms, for rows of `z` (n, horizon + 1, nz) and of `u`."""
        system, count = self.system, len(z)
        nodes, (running, last) = [z[:, 1:, : system.nx]] * (self.nodes // system.nx), self._kinks
        steps = np.concatenate([z[:, :-1], u, *nodes, np.ones((count, self.horizon, running))], axis=2)
        return np.hstack([steps.reshape(count, self.horizon * steps.shape[2]), z[:, -1], np.ones((count, last))])

    def with_norms(self, variables: Array, data: Array) -> Array:
        """The variables of the plain program with norms, from those without."""
        system, unit = self.system, self.cost.unit
        steps, last = np.split(variables, [-system.nz - self._kinks[1]])
        steps = steps.reshape(self.horizon, -1)
        z, u, _ = np.hsplit(steps, np.cumsum([system.nz, system.nu]))
        _, p, steady_z, steady_u, _ = np.hsplit(data, np.cumsum(self._sizes[:-1]))
        (squares,) = evaluate(self.cost.function, z, u, p[:-1], steady_z[:-1], steady_u[:-1])
        if self.terminal.root:
            last = np.append(last, np.sqrt(float(self.terminal.cost(last, p[-1], steady_z[-1])) / unit + _SMOOTHING))
        return np.append(np.hstack([steps, np.sqrt(squares / unit + _SMOOTHING)]), last)

    def trajectory(self, variables: Array) -> tuple[Array, Array]:
        """The scaled `z` (horizon + 1, nz) and `u` (horizon, nu) among the variables of the plain program."""
        z, u = self._places
        return variables[z], variables[u]

    @functools.cached_property
    def _places(self) -> tuple[Any, Any]:
        nz, nu = self.system.nz, self.system.nu
        firsts = (nz + nu + self.nodes + self._kinks[0] + self.cost.root) * np.arange(self.horizon + 1)[:, None]
        return firsts + np.arange(nz), firsts[:-1] + nz + np.arange(nu)

    def data(self, start: Array, p: Array, steady_z: Array, steady_u: Array) -> Array:
        """The data (n, horizon + 1, width) of n solves. All but the `start` (n, nz) are given for each step."""
        table, first = np.empty((len(start), self.horizon + 1, sum(self._sizes))), 0
        for part in Data(start[:, None], p, steady_z, steady_u, self._shares[1]):
            table[:, :, first : (first := first + part.shape[-1])] = part
        return table

    @functools.cached_property
    def _shares(self) -> tuple[Array, Array]:
        """At each step (horizon + 1, 1): that of its first distance which a guess has left, and the margin's."""
        return np.linspace(1, 0, self.horizon + 1)[:, None], phased_in(self.horizon)[:, None]

    def started_at(self, data: Array, variables: Array) -> Array:
        """The data of one solve, with the start of the plan in these `variables`."""
        n = self.system.nz
        return np.hstack([np.tile(variables[:n], (len(data), 1)), data[:, n:]])

    def symbols(self) -> Data:
        """New symbols for the data of a step."""
        return Data(*(ca.SX.sym(name, size) for name, size in self._sizes._asdict().items()))

    @property
    def _sizes(self) -> Data:
        system = self.system
        return Data(system.nz, system.np, system.nz, system.nu, 1)

    def last_clearance(self, z: ca.SX, data: Data) -> ca.SX:
        """The margin's rows for the curved constraints that hold on the last step."""
        curved = self.margin.curved
        kept = np.flatnonzero(self.system.of_state[curved] & np.isfinite(self.high[-1, curved])).tolist()
        return self.margin.clearance(z, data.steady_u, data.p, data.share)[kept, 0]

    def _bounds(self) -> tuple[Array, Array]:
        """The limits at each step, kept clear of any at which the model is singular."""
        low, high = self.system.regular
        return np.maximum(self.low, low), np.minimum(self.high, high)

    def _running(self, norm: bool) -> Stage:
        system, plant, nx = self.system, self.system.plant, self.system.nx
        z, u, nodes = ca.SX.sym("z", system.nz), ca.SX.sym("u", system.nu), ca.SX.sym("nodes", self.nodes)
        data = _, p, steady_z, steady_u, share = self.symbols()
        following, defects = system.step(z, u, p), _NONE
        if plant.collocation is not None:
            states = ca.vertcat(*(physical(plant.states, node) for node in ca.vertsplit(nodes, nx)))
            defects = plant.collocation(*system.signals(z, u, p), states) / np.resize(plant.states.radius, self.nodes)
            following = system.following(nodes[-nx:], u)
        kinks = ca.SX.sym("kinks", self._kinks[0])
        value, sides = self._smoothed[0](z, u, p, steady_z, steady_u, kinks)
        cost, length = _term(value / self.cost.unit, norm)

        limits, outwards = np.array(self._bounds()), np.reshape([-1, 1], (2, 1, 1))
        at_nodes = np.tile(np.where(np.isfinite(limits[:, 1:, :nx]) & self.limit_nodes, 1, np.inf), self.nodes // nx)
        at_nodes[:, :, -nx:] = np.inf  # the last node is the next state, which has its own bounds
        # `admits` has checked the start. A limit on it alone would leave the solver no interior.
        limits[:, :1] += outwards * np.append(np.full(nx, np.inf), system.of_state[nx:])
        variables = [
            Bounded(z[:nx], *limits[:, :-1, :nx]),
            Bounded(z[nx:, 0]),
            Bounded(u, *limits[:, :-1, system.input_rows]),
            Bounded(nodes, *outwards * at_nodes),
            Bounded(kinks, -MOST, MOST),
            Bounded(length, _SHORTEST),
        ]
        others = slice(system.input_rows.stop, None)
        limited = Bounded(system.limited(z, u, p)[others, 0], *limits[:, :-1, others])
        after_start = np.where(np.arange(self.horizon), 0, np.inf)[:, None]
        clear = Bounded(self.margin.clearance(z, u, p, share), high=after_start)
        rows = [limited, clear, Bounded(defects, 0, 0), Bounded(sides, high=0)]
        stage = self._stage(self.horizon, data, cost, following, variables, rows)
        return replace(stage, integration=self._integration(stage))

    def _integration(self, stage: Stage) -> Integration | None:
        """The running `stage`'s step as a loop, if it is a large one."""
        system, plant, ode = self.system, self.system.plant, self.system.plant.ode
        if ode is None or not self.is_large:
            return None
        x, (w, parameters) = ca.SX.sym("x", system.nx), stage.function.sx_in()
        p = Data(*ca.vertsplit(parameters, [0, *np.cumsum(self._sizes).tolist(), parameters.numel()])[:-1]).p
        slope = ode.rhs(*system.signals(x, w[system.nz : system.nz + system.nu], p)) / plant.states.radius
        function = ca.Function("slope", [x, w, parameters], [slope * ode.dt / ode.substeps])
        return Integration(function, ode.method, ode.substeps)

    def _last(self, norm: bool) -> Stage:
        system, terminal, nx = self.system, self.terminal, self.system.nx
        z, kinks = ca.SX.sym("z", system.nz), ca.SX.sym("kinks", self._kinks[1])
        data = _, p, steady_z, steady_u, _ = self.symbols()
        value, sides = self._smoothed[1](z, p, steady_z, kinks)
        cost, length = _term(value / self.terminal_unit, norm and terminal.root)
        states = Bounded(z[:nx], *(limits[-1, :nx] for limits in self._bounds()))
        variables = [states, Bounded(z[nx:, 0]), Bounded(kinks, -MOST, MOST), Bounded(length, _SHORTEST)]
        kept = [int(i) for i in np.flatnonzero(system.of_state & np.isfinite(self.high[-1])) if i >= nx]
        rows = [
            Bounded(system.limited(z, steady_u, p)[kept, 0], high=self.high[-1, kept]),
            Bounded(self.last_clearance(z, data), high=0),
            Bounded(sides, high=0),
            Bounded(_NONE if terminal.region is None else terminal.region(z, p, steady_z), high=1),
        ]
        return self._stage(1, data, cost, _NONE, variables, rows)

    def _stage(
        self, steps: int, data: Data, cost: ca.SX, following: ca.SX, variables: list[Bounded], rows: list[Bounded]
    ) -> Stage:
        weight = ca.SX.sym("weight")
        parameters = ca.vertcat(*data, weight, ca.SX.sym("give"))
        return Stage.of(steps, self.system.nz, parameters, [weight * cost, following], variables, rows)


def _term(value: ca.SX, root: bool) -> tuple[ca.SX, ca.SX]:
    """A term of the cost and the variable that it adds: a root is the least of (s / t + t) / 2 over t > 0."""
    if not root:
        return value, _NONE
    length = ca.SX.sym("length")
    return ((value + _SMOOTHING) / length + length) / 2, length
