"""Loads: what may change at any time, and is not measured.

Every load is a parameter of the model's plant, whose limits are the load's range. A load that the user puts on an input
or a state is an *added* parameter, named like `heater load`, and comes after all the others. On an input it is an error
between what is sent and what acts. On a state it is a push, which is added at every step.
"""

from __future__ import annotations

from collections.abc import Sequence

import casadi as ca

from gpcontrol.errors import Error
from gpcontrol.plant import Plant, Signals, pasts


def load_name(signal: str) -> str:
    """The name of the parameter that is added for a load on an input or a state."""
    return f"{signal} load"


def with_loads(plant: Plant, stated: Signals) -> Plant:
    """The `plant` with each of the `stated` loads as a parameter. They are named by what they act on."""
    limits, acting = plant.parameters.limits, plant.own_states + plant.inputs.names
    for name, pair in stated.limits.items():
        if name not in (*plant.parameters.names, *acting):
            raise Error(
                f"loads names {name!r}, but a load must be one of the plant's parameters "
                f"{list(plant.parameters.names)}, or act on one of its states and inputs {list(acting)}."
            )
        if name in acting and load_name(name) in (*limits, *acting, *plant.outputs.names):
            raise Error(f"A load on {name!r} is called {load_name(name)!r}, like another signal. Rename that one.")
        limits[load_name(name) if name in acting else name] = pair
    loaded = plant.fix({})
    loaded.parameters = Signals.parse("loads", limits)
    if not (targets := [name for name in stated.names if name in acting]):
        return loaded

    x, u, own = plant.function.sx_in()
    added = ca.SX.sym("load", len(targets))
    p, load = ca.vertcat(own, added), dict(zip(targets, added.elements(), strict=True))
    push, error = (ca.vcat([load.get(name, ca.SX(0)) for name in box.names]) for box in (plant.states, plant.inputs))
    # Past inputs stay as they were sent, so the error is added where they act.
    n, earlier = (
        len(plant.own_states),
        [past.signal in plant.inputs.names and past.signal for past in pasts(plant.lags)],
    )
    felt = x + ca.vertcat(ca.SX(n, 1), *(load.get(name or "", 0) for name in earlier))
    following = ca.vertcat(plant.function(felt, u + error, own)[:n], plant.function(x, u, own)[n:, :]) + push
    loaded.function = _like(plant.function, [x, u, p], following)
    loaded.constraints = _like(plant.constraints, [x, u, p], plant.constraints(x, u, own))
    if (between := getattr(plant, "between", None)) is not None:
        loaded.between = _like(between, [x, u, p], between(x, u + error, own))
    if plant.collocation is not None and push.is_zero():
        nodes = plant.collocation.sx_in(3)
        loaded.collocation = _like(plant.collocation, [x, u, p, nodes], plant.collocation(x, u + error, own, nodes))
    else:  # The last node is no longer the next state.
        loaded.collocation = None
    return loaded


def without_loads(plant: Plant, targets: Sequence[str]) -> Plant:
    """The `plant` without the parameters that were added for loads on these states and inputs."""
    return plant.fix({load_name(name): 0.0 for name in targets}) if targets else plant


def _like(function: ca.Function, arguments: list[ca.SX], result: ca.SX) -> ca.Function:
    return ca.Function(function.name(), arguments, [ca.densify(result)])
