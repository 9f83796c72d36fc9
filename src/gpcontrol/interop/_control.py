"""python-control systems as plants, and controllers as python-control systems."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.controller import Controller
from gpcontrol.errors import Error
from gpcontrol.expr import UntraceableError, entries_of, expression, symbols, trace
from gpcontrol.interop._checks import misplaced, timeless
from gpcontrol.plant import Limits, Plant, Signals


def _control() -> Any:
    try:
        import control
    except ImportError as error:
        raise Error('This needs python-control: install gpcontrol with its extra, pip install ".[control]".') from error
    return control


def from_control(
    system: Any,
    *,
    states: Limits,
    inputs: Limits,
    dt: float | None = None,
    parameters: Limits | None = None,
    rate_limits: Mapping[str, float] | None = None,
    constraints: Callable[..., Any] | None = None,
    outputs: str | Sequence[str] | Mapping[str, Any] | None = None,
    angles: Sequence[str] = (),
    sample_every: Mapping[str, int] | None = None,
    delay: int = 0,
    method: str | None = None,
    substeps: int | None = None,
) -> Plant:
    """Make a plant from a system of python-control, which needs the extra `control`.

    Args:
        system: A `control.ss`, a `control.nlsys` or an interconnection. It must not depend on time.
        states: The limits of the states as `{name: (low, high)}`: under the system's own names in any order, or under
            new names in the system's order.
        inputs: The limits of the inputs, given likewise.
        dt: The time step, which a continuous system needs. It is sampled with its input held: exactly if it is linear,
            and otherwise by `Plant.from_ode`. A discrete system keeps its own step.
        parameters: The limits of the plant's parameters. Each takes the place of any entry of its name in the system's
            `params`.
        rate_limits: As for `Plant`.
        constraints: As for `Plant`.
        outputs: As for `Plant`, but it may name the system's outputs as well as its states. An output with feed-through
            reads the input that has just acted. By default every state is measured.
        angles: As for `Plant`.
        sample_every: As for `Plant`.
        delay: As for `Plant`.
        method: For a continuous nonlinear system, as for `Plant.from_ode`.
        substeps: Likewise, as for `Plant.from_ode`.

    Returns:
        The plant. Later changes to the system do not reach it.

    Examples:
        >>> import control
        >>> system = control.ss(-1, 1, 1, 0)
        >>> lag = gpc.interop.from_control(system, dt=1, states={"y": (-1, 1)}, inputs={"u": (-1, 1)})
        >>> lag.step([0], [1]).round(3)
        array([0.632])
    """
    control = _control()
    if not isinstance(system, control.NonlinearIOSystem):
        raise Error(
            f"Limits need states with a meaning, so give a control.ss or control.nlsys, not {type(system).__name__}."
        )
    limits: dict[str, Any] = {
        "states": _ordered(states, system.state_labels),
        "inputs": _ordered(inputs, system.input_labels),
        "parameters": parameters or {},
    }
    own = None if system.dt is True else system.dt
    if own and dt is not None and not np.isclose(dt, own, rtol=1e-12, atol=0):
        raise Error(f"The system's time step is {own:g}, not dt = {dt:g}.")
    if system.dt is None or (not own and dt is None):
        raise Error("The system has no time step. Give it a timebase, and pass dt= unless that is the step.")
    dt = arrays.positive("dt", own or dt)
    boxes = [Signals.parse(kind, box) for kind, box in limits.items()]
    names = boxes[2].names
    linear = isinstance(system, control.StateSpace)
    for name in names:
        entry = name.partition("[")[0]
        if entry in system.params and (linear or np.ndim(system.params[entry])):
            cause = "its matrices are fixed numbers" if linear else f"its params[{entry!r}] is an array"
            raise Error(f"{name!r} cannot vary in this system, as {cause}. Write an nlsys that reads it as one number.")

    def update(t: Any, x: Any, u: Any, p: Any = ()) -> Any:
        params = dict(zip(names, p, strict=True))
        # Numbers take python-control's own path, so the trace is checked against that.
        return _update(system, t[0], x, u, params) if x.dtype == object else system.dynamics(t[0], x, u, params)

    sensors = {
        "outputs": _sensors(system, outputs, boxes),
        "angles": angles,
        "sample_every": sample_every,
    }
    described: dict[str, Any] = limits | sensors
    described.update(dt=dt, rate_limits=rate_limits, constraints=constraints, delay=delay)
    if system.dt == 0 and not linear:
        plant = Plant.from_ode(functools.partial(update, [0.0]), method=method or "rk4", substeps=substeps, **described)
    elif method is not None or substeps is not None:
        raise Error("method= and substeps= are for a nonlinear system in continuous time. This one is stepped exactly.")
    elif linear:
        sampled = system.sample(dt) if system.dt == 0 else system
        a, b = np.asarray(sampled.A), np.asarray(sampled.B)
        plant = Plant(lambda x, u, *_: a @ x + b @ u, **described)
    else:
        plant = Plant(functools.partial(update, [0.0]), **described)
    if not linear and not timeless(update, boxes):
        raise Error(
            "The system's update depends on the time, and a plant has no clock. Make what varies an input, or an "
            "entry of params that you name in parameters=."
        )
    for i, name in enumerate(plant.states.names):
        if name in system.output_labels and name not in system.state_labels:
            _check_is_state(system, name, i, boxes)
    return plant


def _sensors(system: Any, outputs: Any, boxes: list[Signals]) -> Any:
    """`outputs` for `Plant`, with a function of `(x, u)` in place of each name of one of the system's outputs."""
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if isinstance(outputs, Sequence) and all(isinstance(name, str) for name in outputs):
        outputs = {name: name for name in outputs}
    if not isinstance(outputs, Mapping):
        return outputs

    def sensor(label: Any) -> Any:
        if label not in system.output_labels or label in boxes[0].names:
            return label
        reading = functools.partial(_reading, system, label, boxes[2].names)
        traced = trace(functools.partial(reading, [0.0]), boxes, what="The system's output function")
        if traced.jac_sparsity(0, 2).nnz() or not timeless(reading, boxes):
            raise Error(
                f"The output {label!r} depends on the time or on parameters=, but a sensor reads only the state and "
                "the input. Make what varies in it a state."
            )
        if traced.jac_sparsity(0, 1).nnz():
            return lambda x, u: reading([0.0], x, u, boxes[2].centre)
        return lambda x: reading([0.0], x, boxes[1].centre, boxes[2].centre)

    return {name: sensor(source) for name, source in outputs.items()}


def _reading(system: Any, label: str, names: Sequence[str], t: Any, x: Any, u: Any, p: Any = ()) -> Any:
    """One of the system's outputs, with the values `p` for the `names` among its `params`."""
    params = dict(zip(names, p, strict=True))
    read = None if isinstance(system, _control().StateSpace) else params  # A linear system warns of any.
    y = _output(system, t[0], x, u, params) if x.dtype == object else system.output(t[0], x, u, read)
    return y[system.output_labels.index(label)]


def _check_is_state(system: Any, name: str, index: int, boxes: list[Signals]) -> None:
    """Refuse an output's name for a state that is something else, since the limits were meant for the output."""

    def output(x: Any, u: Any, p: Any = ()) -> Any:
        return _reading(system, name, boxes[2].names, [0.0], x, u, p) - x[index]

    difference = trace(output, boxes, what="The system's output function")
    if not difference(*difference.sx_in()).is_zero():
        raise Error(
            f"{name!r} is an output of the system, and is not its state {system.state_labels[index]!r}. Give limits "
            f"for the states {system.state_labels}, and limit outputs with constraints=."
        )


def _update(system: Any, t: Any, x: Any, u: Any, params: dict[str, Any]) -> Any:
    """`system.dynamics` for symbols, which python-control would force into arrays of floats."""
    params = system.params | params
    if not hasattr(system, "syslist"):
        return _flat(system.updfcn(t, x, u, params))
    return _flat([_update(part, t, state, fed, params) for part, state, fed in _wired(system, t, x, u, params)])


def _output(system: Any, t: Any, x: Any, u: Any, params: dict[str, Any]) -> Any:
    """`system.output` for symbols."""
    params = system.params | params
    if not hasattr(system, "syslist"):
        return x[: system.noutputs] if system.outfcn is None else _flat(system.outfcn(t, x, u, params))
    parts = _wired(system, t, x, u, params)
    outputs = [_output(part, t, state, fed, params) for part, state, fed in parts]
    return system.output_map @ _flat([outputs, [fed for _, _, fed in parts]])


def _wired(system: Any, t: Any, x: Any, u: Any, params: dict[str, Any]) -> list[tuple[Any, Any, Any]]:
    """Each part of an interconnection, with its states and its inputs.

    The inputs start as unknowns, and each pass settles those of one more part, unless they form a loop.
    """
    unknown = ca.SX.sym("unknown", len(system.connect_map))
    inputs, states = symbols(unknown), np.split(x, system.state_offset[1:])
    for _ in range(len(system.syslist) + 2):
        parts = list(zip(system.syslist, states, np.split(inputs, system.input_offset[1:]), strict=True))
        if not ca.depends_on(ca.SX(inputs), unknown):
            return parts
        outputs = _flat([_output(part, t, state, fed, params) for part, state, fed in parts])
        inputs = _flat([system.connect_map @ outputs + system.input_map @ u])
    raise UntraceableError(f"{system.name!r} has an algebraic loop. Solve it within one system, or put a state in it.")


def _flat(value: Any) -> Any:
    """Numbers and symbols, however they are nested, as one array of symbols."""
    return symbols(ca.vertcat(ca.SX(0, 1), *map(expression, entries_of(value))))


def _ordered(limits: Limits, labels: Sequence[str]) -> Limits:
    if not isinstance(limits, Mapping) or len(limits) != len(labels):
        raise Error(f"Give limits as {{name: (low, high)}} for each of the system's {list(labels)}, not {limits!r}.")
    if set(limits) == set(labels):
        return {label: limits[label] for label in labels}
    if misplaced(list(limits), labels):
        raise Error(f"{list(limits)} mixes new names with the system's {list(labels)}, in another order. Use either.")
    return limits


def to_control(controller: Controller, *, name: str = "controller") -> Any:
    """Turn a controller into a discrete system of python-control that runs the certified code.

    Args:
        controller: A controller from `distill` or `load`. One with a preview is refused, as a signal of python-control
            has only its present value.
        name: The name of the system.

    Returns:
        A `control.nlsys`. Its inputs are the readings and the parameters that you set, and its outputs are the plant's
        inputs, all under their names. Its states are what the controller remembers: the previous inputs if it reads
        them, or an observer's memory. That memory is measured from its first value, so a simulation from zero,
        python-control's default, starts as the firmware does.

    Examples:
        >>> system = gpc.interop.to_control(controller)
        >>> system.input_labels, system.output_labels
        (['level'], ['inflow'])
    """
    if not isinstance(controller, Controller):
        raise Error(f"to_control takes a Controller, as distill gives, not {controller!r}.")
    signature = controller.formula.interface
    if signature.preview:
        raise Error(
            f"to_control cannot take a controller with a preview of {list(signature.preview)}, as a signal of "
            "python-control has only its present value. Call controller.start() from a loop of your own."
        )
    reads = (signature.states + signature.parameters).names
    if controller.formula.observer is None:
        memory = [signature.arguments.names[i] for i in signature.places["previous"]]

        def period(previous: Array, measured: Array) -> tuple[Array, Array]:
            x, p = np.split(measured, [len(signature.states)])
            u = controller(signature.argument(x, p, previous))
            return u, u

    else:
        first = controller.start().memory
        memory = [f"memory[{i}]" for i in range(len(first))]

        def period(previous: Array, measured: Array) -> tuple[Array, Array]:
            run = controller.start()
            run.memory += previous
            return run(*np.split(measured, [len(signature.states)])), run.memory - first

    try:
        return _control().nlsys(
            (lambda t, x, u, params: period(x, u)[1]) if memory else None,
            lambda t, x, u, params: period(x, u)[0],
            inputs=list(reads),
            outputs=list(signature.inputs.names),
            states=memory or None,
            dt=signature.dt,
            name=name,
        )
    except ValueError as error:
        raise Error(f"python-control does not accept these names: {error}") from error
