"""python-control systems as plants, and controllers as python-control systems."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpcontrol import arrays
from gpcontrol.arrays import Array
from gpcontrol.distillation import Controller
from gpcontrol.errors import Error
from gpcontrol.plant import Plant
from gpcontrol.plant._signals import Limits


def _control() -> Any:
    try:
        import control
    except ImportError as error:
        raise Error('This needs python-control: install gpcontrol with its extra, pip install ".[control]".') from error
    return control


def from_control(system: Any, *, states: Limits, inputs: Limits, dt: float | None = None, **options: Any) -> Plant:
    """A state-space or nonlinear python-control system as a plant. It must not depend on time.

    `states` and `inputs` give the limits: by the system's own signal names in any order, or under new names in the
    system's order. A continuous system needs `dt`, and is sampled with its input held: exactly if it is linear, else by
    `Plant.from_ode`. Other options go to `Plant` or `Plant.from_ode`.
    """
    control = _control()
    if not isinstance(system, control.NonlinearIOSystem):
        raise Error(
            f"Limits need states with a meaning, so give a control.ss or control.nlsys, not {type(system).__name__}."
        )
    limits: dict[str, Any] = {
        "states": _ordered(states, system.state_labels),
        "inputs": _ordered(inputs, system.input_labels),
    }
    own = None if system.dt is True else system.dt
    if own and dt is not None and not np.isclose(dt, own, rtol=1e-12, atol=0):
        raise Error(f"The system's time step is {own:g}, not dt = {dt:g}.")
    if system.dt is None or (not own and dt is None):
        raise Error("The system has no time step. Give it a timebase, and pass dt= unless that is the step.")
    dt = arrays.positive("dt", own or dt)
    if isinstance(system, control.StateSpace):
        sampled = system.sample(dt) if system.dt == 0 else system
        a, b = np.asarray(sampled.A), np.asarray(sampled.B)
        return Plant(lambda x, u, *_: a @ x + b @ u, dt=dt, **limits, **options)
    build: Any = Plant.from_ode if system.dt == 0 else Plant
    return build(lambda x, u, *_: system.updfcn(0.0, x, u, system.params), dt=dt, **limits, **options)


def _ordered(limits: Limits, labels: Sequence[str]) -> Limits:
    if not isinstance(limits, Mapping) or len(limits) != len(labels):
        raise Error(f"Give limits as {{name: (low, high)}} for each of the system's {list(labels)}, not {limits!r}.")
    if set(limits) == set(labels):
        return {label: limits[label] for label in labels}
    if any(name in labels and name != label for name, label in zip(limits, labels, strict=True)):
        raise Error(f"{list(limits)} mixes new names with the system's {list(labels)}, in another order. Use either.")
    return limits


def to_control(controller: Controller, *, name: str = "controller") -> Any:
    """A controller as a discrete `control.nlsys` that runs the certified code.

    Its inputs are the plant's states and parameters, and its outputs the plant's inputs, under their names. If the
    controller reads its previous inputs, they are the system's states.
    """
    signature = controller.signature

    def output(t: float, previous: Array, measured: Array, params: Any) -> Array:
        return controller(np.concatenate([measured, previous]) if signature.previous else measured)

    reads = (signature.states + signature.parameters).names
    memory = list(signature.arguments.names[len(reads) :])
    try:
        return _control().nlsys(
            output if memory else None,
            output,
            inputs=list(reads),
            outputs=list(signature.inputs.names),
            states=memory or None,
            dt=signature.dt,
            name=name,
        )
    except ValueError as error:
        raise Error(f"python-control does not accept these names: {error}") from error
