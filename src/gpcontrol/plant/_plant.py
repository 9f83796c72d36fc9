"""The user's model and its limits."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from gpcontrol import arrays, storage
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.expr import LoopedStep, call, evaluate, from_graph, holds_symbols, returns_truth, to_graph, trace
from gpcontrol.plant._equilibrium import open_loop_rest
from gpcontrol.plant._ode import MOST_COLLOCATED, Ode, discretise
from gpcontrol.plant._outputs import Outputs, Sensing
from gpcontrol.plant._signals import Limits, Signals

MAX_DELAY = 50

_FUNCTIONS = ("function", "constraints", "collocation")


class Plant:
    """A discrete-time model `x⁺ = dynamics(x, u)` of what is controlled, with its limits and its sensors.

    For a differential equation, use `Plant.from_ode`. Each state, input and parameter needs a name of its own. The
    names `previous INPUT` and `PARAMETER[+k]` are taken, as a controller uses them for an input's last value and for a
    preview.

    Args:
        dynamics: A function from the state `x` and the input `u` to the next state, written with NumPy, or a CasADi
            `Function`. If the plant has parameters, it takes `(x, u, p)`. None means that no equations are known, so
            that `x⁺ = x` until a fit learns more.
        dt: The time step, in your unit of time.
        states: The limits of each state as `{name: (low, high)}`, in the order of `x`. Limits are finite, and span at
            most 10¹⁵.
        inputs: The limits of each input, in the order of `u`.
        parameters: The limits of each parameter, in the order of `p`. A parameter is a value that the controller does
            not drive, such as a target that is set at run time, or a constant to be fitted.
        rate_limits: The largest change of an input in one step, as `{name: amount}`. An input that is left out may
            change freely.
        constraints: A function with the arguments of `dynamics`, for limits that involve several signals. Each of its
            results must be at most 0.
        outputs: What the sensors measure: a list of states, or a dict that maps each output's name to a state's name,
            to `f(x)` or to `f(x, u)`. There `u` is the input that has just acted. By default every state is measured.
        angles: The names of the outputs whose readings wrap at 2π. An output that wraps and is not listed is refused.
        sample_every: For a sensor that is slower than the step, the steps between two new readings, as
            `{output: steps}`.
        delay: The whole steps, at most 50, between a reading and the step in which the input computed from it acts.

    Attributes:
        dt: The time step.
        states: The names and limits of the states, as `Signals`.
        inputs: The same for the inputs.
        parameters: The same for the parameters.
        outputs: The names of the outputs, each with the range that it takes within the limits of the states.
        rate_limits: The largest change of each input in one step, `(n_inputs,)`. It is infinite where there is no
            limit.
        angles: The names of the outputs that wrap.
        sample_every: The steps between two new readings of each output, `(n_outputs,)`.
        feedthrough: The names of the outputs that depend on the input that has just acted.
        output_states: For each output, the index of the state that it is, or None.
        delay: The steps by which an input acts late.
        function: The step, as a CasADi function of `(x, u, p)`.
        constraints: The constraints, as a CasADi function of `(x, u, p)`.
        sensors: The outputs, as a CasADi function of `(x, u)`.
        ode: For a plant from `from_ode`, its `rhs`, `method` and `substeps`, and the measured `error` of a step in
            half-ranges. It is None for a discrete plant.
        collocation: For an implicit step, the CasADi function of `(x, u, p, nodes)` that is zero at the right nodes.
            The nodes are states, stacked in order of time, and the last is the next state. It is None for an explicit
            step.
        lags: How many past values of each signal a fit has added, as the last states.

    Examples:
        >>> cart = gpc.Plant(lambda x, u: [x[0] + 0.1 * x[1], x[1] + 0.1 * u[0]], dt=0.1,
        ...                  states={"position": (-1, 1), "speed": (-2, 2)}, inputs={"force": (-5, 5)})
        >>> cart.step([0, 1], [2])
        array([0.1, 1.2])
    """

    lags: Mapping[str, int] = MappingProxyType({})
    ode: Ode | None = None

    def __init__(
        self,
        dynamics: Callable[..., Any] | None,
        *,
        dt: float,
        states: Limits,
        inputs: Limits,
        parameters: Limits | None = None,
        rate_limits: Mapping[str, float] | None = None,
        constraints: Callable[..., Any] | None = None,
        outputs: Outputs | None = None,
        angles: Sequence[str] = (),
        sample_every: Mapping[str, int] | None = None,
        delay: int = 0,
    ) -> None:
        self.dt = arrays.positive("dt", dt)
        self.states = Signals.parse("states", states)
        self.inputs = Signals.parse("inputs", inputs)
        self.parameters = Signals.parse("parameters", {} if parameters is None else parameters)
        if not len(self.states) or not len(self.inputs):
            raise Error("A plant needs at least one state and one input.")
        _check_names((self.states + self.inputs + self.parameters).names, self.inputs, self.parameters)
        if rate_limits is not None and arrays.labels(rate_limits) is None:
            raise Error(f"rate_limits must map input names to the largest change in one step, not {rate_limits!r}.")
        self.rate_limits = np.full(len(self.inputs), np.inf)
        for name, limit in () if rate_limits is None else rate_limits.items():
            self.rate_limits[self.inputs.index(name)] = arrays.positive(f"The rate limit of {name!r}", limit)
        dynamics = (lambda x, *_: x) if dynamics is None else dynamics
        constraints = (lambda *_: []) if constraints is None else constraints
        self.function = trace(dynamics, self._boxes, what="The dynamics function", outputs=self.states.names)
        self.constraints = trace(constraints, self._boxes, what="The constraints function")
        if returns_truth(self.constraints):
            raise Error(
                "The constraints function must return numbers that are at most 0 where the constraints are kept, and "
                "not True or False. For x[0] + x[1] <= 1, write x[0] + x[1] - 1."
            )
        self.collocation: ca.Function | None = None
        self._set_sensors(Sensing.parse(outputs, angles, sample_every, self._boxes), delay)

    def _set_sensors(self, sensing: Sensing, delay: int) -> None:
        self._sensing, self.outputs, self.sensors = sensing, sensing.outputs, sensing.function
        self.output_states, self.feedthrough = sensing.states_read, sensing.feedthrough
        self.angles, self.sample_every = sensing.angles, sensing.sample_every
        self.delay = arrays.count("delay, in steps,", delay, least=0, most=MAX_DELAY)

    @classmethod
    def from_ode(
        cls,
        rhs: Callable[..., Any],
        *,
        dt: float,
        states: Limits,
        inputs: Limits,
        parameters: Limits | None = None,
        rate_limits: Mapping[str, float] | None = None,
        constraints: Callable[..., Any] | None = None,
        outputs: Outputs | None = None,
        angles: Sequence[str] = (),
        sample_every: Mapping[str, int] | None = None,
        delay: int = 0,
        method: str = "rk4",
        substeps: int | None = None,
    ) -> Plant:
        """Make a plant from the differential equation `dx/dt = rhs(x, u)`, with the input held over each step.

        Every guarantee is about the discrete step, so its distance from the differential equation is measured, and is
        kept in `plant.ode.error`.

        Args:
            rhs: A function from `(x, u)`, or from `(x, u, p)` if the plant has parameters, to the derivative of the
                state.
            dt: The time step, in the unit of time of `rhs`.
            states: As for `Plant`.
            inputs: As for `Plant`.
            parameters: As for `Plant`.
            rate_limits: As for `Plant`. They are changes per step, not per unit of time.
            constraints: As for `Plant`.
            outputs: As for `Plant`.
            angles: As for `Plant`.
            sample_every: As for `Plant`.
            delay: As for `Plant`.
            method: The integrator. `"rk4"` suits most models, the implicit `"radau"` suits stiff ones, and `"euler"`
                matches a model that is defined that way.
            substeps: The steps of the integrator within one `dt`, at most 64. By default RK4 and Radau take as many as
                they need, and Euler takes one.

        Returns:
            The discrete plant.

        Raises:
            Error: A step is off by more than 5% of a state's half-range.

        Examples:
            >>> lag = gpc.Plant.from_ode(lambda x, u: u - x, dt=1, states={"y": (-1, 1)}, inputs={"u": (-1, 1)})
            >>> lag.step([0], [1]).round(3)
            array([0.632])
        """
        if rhs is None:
            raise Error("from_ode needs a right-hand side. For a plant with no known dynamics, write Plant(None, ...).")
        plant = cls(
            rhs,
            dt=dt,
            states=states,
            inputs=inputs,
            parameters=parameters,
            rate_limits=rate_limits,
            constraints=constraints,
            outputs=outputs,
            angles=angles,
            sample_every=sample_every,
            delay=delay,
        )
        plant.ode = discretise(plant.function, plant.dt, method, substeps, plant._boxes)
        plant.function = plant.ode.step()
        if substeps is not None or plant.ode.substeps <= MOST_COLLOCATED:
            plant.collocation = plant.ode.collocation()
        return plant

    @property
    def _boxes(self) -> list[Signals]:
        return [self.states, self.inputs, self.parameters]

    def __repr__(self) -> str:
        states, inputs, parameters = (list(box.names) for box in self._boxes)
        sensors = "" if self.is_ideal else f", outputs={list(self.outputs.names)}, delay={self.delay}"
        sensors += f", angles={list(self.angles)}" if self.angles else ""
        sensors += f", sample_every={self._sensing.slow}" if self._sensing.slow else ""
        return f"Plant(dt={self.dt:g}, {states=}, {inputs=}, {parameters=}{sensors})"

    @property
    def measures_states(self) -> bool:
        """Whether the outputs are the states, in their order and under their names."""
        return self.outputs.names == self.states.names

    @property
    def unmeasured(self) -> tuple[str, ...]:
        """The names of the states that no sensor reads directly."""
        return tuple(name for i, name in enumerate(self.states.names) if i not in self.output_states)

    @property
    def is_ideal(self) -> bool:
        """Whether a controller reads the state itself at every step, and its input acts at once."""
        return self.measures_states and not (self.delay or self.angles or self._sensing.slow)

    @property
    def idle_input(self) -> Array:
        """The input `(n_inputs,)` within the limits that is nearest to zero. It acts before a controller's first."""
        return np.clip(0.0, self.inputs.low, self.inputs.high)

    def with_sensors(
        self,
        *,
        outputs: Outputs | None = None,
        angles: Sequence[str] = (),
        sample_every: Mapping[str, int] | None = None,
        delay: int = 0,
    ) -> Plant:
        """Copy the plant with other sensors. What you leave out takes its default, not this plant's value.

        Args:
            outputs: As for `Plant`.
            angles: As for `Plant`.
            sample_every: As for `Plant`.
            delay: As for `Plant`.

        Returns:
            The copy. With no argument, it measures every state at every step and has no delay.
        """
        return self._with_sensing(Sensing.parse(outputs, angles, sample_every, self._boxes), delay)

    def with_sensors_of(self, other: Plant, names: Sequence[str] | None = None) -> Plant:
        """This plant with the delay and the outputs of `other`, or those of them in `names`.

        Both have the same inputs, and the states of this plant begin with those of `other`.
        """
        return self._with_sensing(other._sensing.only(names or other.outputs.names, len(self.states)), other.delay)

    def sampled_every(self, periods: Mapping[str, int]) -> Plant:
        """This plant with another `sample_every` for the outputs named."""
        return self._with_sensing(self._sensing.sampled_every(periods), self.delay)

    def _with_sensing(self, sensing: Sensing, delay: int) -> Plant:
        plant = self._copy()
        plant._set_sensors(sensing, delay)
        return plant

    def measure(self, x: ArrayLike, u: ArrayLike | None = None) -> Array:
        """Compute what the sensors read, without noise.

        Args:
            x: The state `(n_states,)`, or a batch `(..., n_states)`.
            u: The input `(..., n_inputs)` that has just acted. It is needed only if an output depends on it.

        Returns:
            The outputs, `(..., n_outputs)`.
        """
        if u is None and self.feedthrough:
            raise Error(f"{self.feedthrough[0]!r} depends on the input that has just acted. Call measure(x, u).")
        return self._call(self.sensors, x, self.idle_input if u is None else u)[0]

    def step(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None) -> Array:
        """Advance the plant by one time step. No limit is enforced.

        Args:
            x: The state `(n_states,)`, or a batch `(..., n_states)`. The leading axes of all arguments broadcast.
            u: The input that acts during the step, `(..., n_inputs)`.
            p: The parameters, `(..., n_parameters)`. Leave them out if the plant has none.

        Returns:
            The next state, `(..., n_states)`.

        Examples:
            >>> plant.step({"level": 1.0}, {"inflow": 1.5}).round(2)
            array([1.24])
        """
        return self._call(self.function, x, u, p)[0]

    def looped_step(self, edited: Callable[[ca.Function], ca.Function] = lambda same: same) -> LoopedStep:
        """`function` as loops around its equations, for compiled simulations. The equations may be `edited` first."""
        ode = self.ode
        rk4 = ode is not None and ode.method == "rk4"
        equations = self.function if ode is None else ode.rhs if rk4 else ode.substep
        return LoopedStep("plant_step", edited(equations), self.dt, 1 if ode is None else ode.substeps, rk4=rk4)

    @property
    def between(self) -> ca.Function | None:
        """For an ODE, `(x, u, p) ->` the states (n_states, instants) at 15 or more instants inside the step."""
        return None if self.ode is None else self.ode.between

    def overshoot(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None) -> Array:
        """Measure how far the states pass their limits between two samples, at 15 or more instants of the step.

        Args:
            x: The state at the start of the step, `(..., n_states)`.
            u: The input, `(..., n_inputs)`.
            p: The parameters, `(..., n_parameters)`, if the plant has any.

        Returns:
            The largest excess of each state in its own units, `(..., n_states)`. It is 0 for a discrete plant.
        """
        if self.between is None:
            return np.zeros_like(self.step(x, u, p))
        path = self._call(self.between, x, u, p)[0]
        path = path.reshape(*path.shape[:-1], self.between.size2_out(0), len(self.states))
        return np.fmax.reduce(np.fmax(path - self.states.high, self.states.low - path), axis=-2, initial=0)

    def constraint_values(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None) -> Array:
        """Evaluate the plant's `constraints`.

        Args:
            x: The state, `(..., n_states)`.
            u: The input, `(..., n_inputs)`.
            p: The parameters, `(..., n_parameters)`, if the plant has any.

        Returns:
            The results, `(..., n_constraints)`. A constraint is kept where its result is at most 0.
        """
        return self._call(self.constraints, x, u, p)[0]

    def linearise(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None) -> tuple[Array, Array]:
        """Differentiate one step of the plant.

        Args:
            x: The state about which to linearise, `(..., n_states)`.
            u: The input, `(..., n_inputs)`.
            p: The parameters, `(..., n_parameters)`, if the plant has any.

        Returns:
            The discrete-time matrices `A`, `(..., n_states, n_states)`, and `B`, `(..., n_states, n_inputs)`.

        Examples:
            >>> A, B = plant.linearise([1.0], [0.5])
            >>> A.round(3), B.round(3)
            (array([[0.939]]), array([[0.242]]))
        """
        a, b = (m.reshape(*m.shape[:-1], len(self.states), -1) for m in self._call(self._jacobians, x, u, p))
        return a, b

    @functools.cached_property
    def _jacobians(self) -> ca.Function:
        x, u, p = self.function.sx_in()
        rows = [ca.densify(ca.jacobian(self.function(x, u, p), v)).T for v in (x, u)]
        return ca.Function("jacobians", [x, u, p], rows)

    def __getstate__(self) -> dict[str, Any]:
        """The slopes of a large ODE take tens of megabytes, so a copy makes its own if it needs them."""
        return {name: value for name, value in vars(self).items() if name != "_jacobians"}

    def _call(self, function: ca.Function, *signals: Any) -> list[Array]:
        """`function` of the first few of `x`, `u` and `p`."""
        boxes = self._boxes[: len(signals)]
        given = [
            arrays.by_name(what, [] if value is None else value, box.names)
            for what, value, box in zip("xup", signals, boxes, strict=False)
        ]
        if holds_symbols(given):  # this plant is a part of a function that is being traced
            return call(function, *given)
        values = [np.atleast_1d(arrays.floats("Signals", value)) for value in given]
        for box, value in zip(boxes, values, strict=True):
            if value.shape[-1] != len(box):
                raise Error(f"Expected one value for each of {list(box.names)}, but got shape {value.shape}.")
        try:
            shape = np.broadcast_shapes(*(value.shape[:-1] for value in values))
        except ValueError as error:
            raise Error(f"The batches differ in size: their shapes are {[v.shape for v in values]}.") from error
        count = int(np.prod(shape))
        rows = [np.broadcast_to(v, (*shape, v.shape[-1])).reshape(count, v.shape[-1]) for v in values]
        return [result.reshape(*shape, result.shape[-1]) for result in evaluate(function, *rows)]

    def equilibrium(
        self, pinned: Mapping[str, float] | None = None, *, parameters: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Find a state and an input within the limits at which the plant rests.

        Among several equilibria this takes the origin, or else one near the middle of the limits.

        Args:
            pinned: The values that some states or inputs must have, by name. The others are solved for.
            parameters: The values of all parameters, `(n_parameters,)` or by name. By default each is in the middle of
                its limits.

        Returns:
            The state `(n_states,)` and the input `(n_inputs,)`.

        Raises:
            Error: No such equilibrium was found.

        Examples:
            >>> x, u = plant.equilibrium({"level": 1.44})
            >>> u.round(3)
            array([0.6])
        """
        box = self.parameters
        p = box.centre if parameters is None else arrays.vector("parameters", parameters, box.names)
        pinned = _by_name("pinned", {} if pinned is None else pinned, self.states + self.inputs)
        step, linearise = functools.partial(self.step, p=p), functools.partial(self.linearise, p=p)
        if rest := open_loop_rest(step, linearise, self.states, self.inputs, pinned):
            return rest
        held = "".join(f" with {name} = {value:g}" for name, value in pinned.items())
        at = f" at {box.describe(p)}" if len(p) else ""
        raise Error(
            f"The plant has no equilibrium within its limits{held}{at}. Widen the limits, or check the dynamics."
        )

    def fix(self, values: Mapping[str, float]) -> Plant:
        """Turn some of the parameters into constants.

        Args:
            values: The value of each such parameter, by name.

        Returns:
            A copy of the plant that has only the other parameters.

        Examples:
            >>> tracking.fix({"target": 1.0}).parameters.names
            ()
        """
        values = _by_name("The values to fix", values, self.parameters)
        constants = {self.parameters.index(n): arrays.vector(n, value, [n])[0] for n, value in values.items()}
        rest = Signals.parse("parameters", {n: v for n, v in self.parameters.limits.items() if n not in values})

        def acting(u: ca.SX, p: ca.SX) -> tuple[ca.SX, ca.SX]:
            free = iter(p.elements())
            entries = (constants[i] if i in constants else next(free) for i in range(len(self.parameters)))
            return u, ca.vertcat(ca.SX(0, 1), *entries)

        return self.with_parameters(rest, acting)

    def with_parameters(self, parameters: Signals, acting: Callable[[ca.SX, ca.SX], tuple[ca.SX, ca.SX]]) -> Plant:
        """This plant with other `parameters`. `acting(u, p)` gives the input and the parameters that its equations get.

        The constraints still get the input as it is sent.
        """

        def substituted(function: ca.Function, *, as_sent: bool = False) -> ca.Function:
            (x, u, _, *nodes), p = function.sx_in(), ca.SX.sym("p", len(parameters))
            felt, own = acting(u, p)
            result = function(x, u if as_sent else felt, own, *nodes)
            return ca.Function(function.name(), [x, u, p, *nodes], [ca.densify(result)])

        plant = self._copy()
        plant.parameters, plant.function = parameters, substituted(self.function)
        plant.constraints = substituted(self.constraints, as_sent=True)
        if self.collocation is not None:
            plant.collocation = substituted(self.collocation)
        if self.ode is not None:
            plant.ode = dataclasses.replace(self.ode, rhs=substituted(self.ode.rhs))
        return plant

    def with_step(self, function: ca.Function) -> Plant:
        """This plant with another step `(x, u, p) -> x⁺`, which is no longer that of an ODE."""
        plant = self._copy()
        plant.function, plant.collocation, plant.ode = function, None, None
        return plant

    @property
    def own_states(self) -> tuple[str, ...]:
        """The names of the states that hold no past value."""
        return self.states.names[: len(self.states) - sum(self.lags.values())]

    def with_lags(self, lags: Mapping[str, int]) -> Plant:
        """This plant, with the knowledge that its last states are these past values."""
        plant = self._copy()
        plant.lags = dict(lags)
        return plant

    def _copy(self) -> Plant:
        plant = object.__new__(Plant)
        vars(plant).update({name: v for name, v in vars(self).items() if name not in ("_jacobians", "fingerprint")})
        return plant

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the model, the names and the limits."""
        return storage.digest(self.to_json())

    def to_json(self, *, ode: bool = False) -> dict[str, Any]:
        """An ideal plant has no entry for its sensors. `ode` adds the ODE, which is no part of the fingerprint."""
        functions = {name: getattr(self, name) for name in _FUNCTIONS}
        sensors = self._sensing.to_json() | {"delay": self.delay}
        return {
            "dt": self.dt,
            "signals": [box.to_json() for box in self._boxes],
            "rate_limits": [float(limit) if np.isfinite(limit) else None for limit in self.rate_limits],
            **{name: None if function is None else to_graph(function) for name, function in functions.items()},
            **({} if self.is_ideal else {"sensors": sensors}),
            **({"ode": self.ode.to_json()} if ode and self.ode is not None else {}),
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Plant:
        plant = object.__new__(cls)
        plant.dt = arrays.positive("dt", content["dt"])
        plant.states, plant.inputs, plant.parameters = map(Signals.from_json, content["signals"])
        plant.rate_limits = np.array([np.inf if limit is None else float(limit) for limit in content["rate_limits"]])
        sizes = [len(box) for box in plant._boxes]
        step, constraints, collocation = (content[name] for name in _FUNCTIONS)
        found = [step["inputs"], constraints["inputs"], list(map(len, step["outputs"])), len(constraints["outputs"])]
        if found != [sizes, sizes, sizes[:1], 1] or len(plant.rate_limits) != sizes[1]:
            raise ValueError("the equations do not fit the signals")
        if collocation is not None and collocation["inputs"] != [*sizes, *map(len, collocation["outputs"])]:
            raise ValueError("the implicit step does not fit the signals")
        for name in _FUNCTIONS:
            setattr(plant, name, None if content[name] is None else from_graph(content[name]))
        if "ode" in content:
            plant.ode = Ode.from_json(content["ode"], plant.dt, plant._boxes)
        if (saved := content.get("sensors")) is None:
            return plant.with_sensors()
        return plant._with_sensing(Sensing.from_json(saved, *sizes[:2]), saved["delay"])


def _by_name(what: str, values: Any, signals: Signals) -> dict[str, Any]:
    if arrays.labels(values) is None:
        raise Error(f"{what} must map some of the names {list(signals.names)} to numbers, not {values!r}.")
    return dict(values)


def _check_names(names: Sequence[str], inputs: Signals, parameters: Signals) -> None:
    """A controller's argument holds these signals beside previous inputs and previews, each under a name of its own."""
    for name in names:
        if names.count(name) > 1:
            raise Error(f"The name {name!r} is used for two signals. Each needs its own.")
        if name.startswith("previous ") and name.removeprefix("previous ") in inputs.names:
            raise Error(
                f"The name {name!r} is the one that a controller gives to that input's last value. Use another."
            )
        if (later := re.fullmatch(r"(.*)\[\+\d+\]", name, re.DOTALL)) and later[1] in parameters.names:
            raise Error(f"The name {name!r} is the one that a preview gives to a later {later[1]!r}. Use another.")
