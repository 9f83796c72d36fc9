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
    targets, k = [name for name in stated.names if name in acting], len(plant.parameters)

    def on(names: Sequence[str], p: ca.SX) -> ca.SX:
        """The added load on each of these signals, or zero."""
        return ca.vcat([p[k + targets.index(name)] if name in targets else ca.SX(0) for name in names])

    loaded = plant.with_parameters(
        Signals.parse("loads", limits), lambda u, p: (u + on(plant.inputs.names, p), p[:k, :])
    )
    if not targets or not (plant.lags or set(targets) & set(plant.own_states)):
        return loaded

    # Past inputs stay as they were sent, so the error is added where they act.
    (x, u, p), n = loaded.function.sx_in(), len(plant.own_states)
    earlier = [past.signal if past.signal in plant.inputs.names else "" for past in pasts(plant.lags)]
    felt = x + on([""] * n + earlier, p)
    following = ca.vertcat(loaded.function(felt, u, p)[:n], plant.function(x, u, p[:k, :])[n:, :])
    return loaded.with_step(ca.Function("dynamics", [x, u, p], [ca.densify(following + on(plant.states.names, p))]))


def without_loads(plant: Plant, targets: Sequence[str]) -> Plant:
    """The `plant` without the parameters that were added for loads on these states and inputs."""
    return plant.fix({load_name(name): 0.0 for name in targets}) if targets else plant
