"""Models from inputs and outputs alone: a plant that remembers its past, with a linear law to be fitted.

Each logged state gets a term in every state, input and past value. The terms' factors become unknown parameters, so the
linear part is fitted, reported and used for design like any equations, and the GP adds what is not linear. A plant that
has equations gets terms only in how the past differs from the present, which leave its steady states as they are.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping

import casadi as ca
import numpy as np

from gpcontrol import arrays
from gpcontrol.errors import Error
from gpcontrol.gp import Kernel
from gpcontrol.identification._runs import LoggedRuns, read_states
from gpcontrol.model import MOST_PASTS, UncertainPlant
from gpcontrol.plant import Lags, Past, Plant, Signals, pasts

# A past value's limits, in half-ranges of its signal. Nothing can change the past, so they must not bind a plan, even
# with a margin or an estimate that is a little off.
_ROOM = 1.5


def has_no_equations(plant: Plant) -> bool:
    x, u, p = plant.function.sx_in()
    return bool(ca.is_equal(plant.function(x, u, p), x))


def checked_lags(lags: int | Lags, model: UncertainPlant, runs: LoggedRuns) -> Lags:
    """The user's `lags` by name. One number stands for every logged state and every input."""
    names = _signals(model, runs)
    if not isinstance(lags, Mapping):
        lags = dict.fromkeys(names, lags)
    if unknown := [name for name in lags if name not in names]:
        raise Error(f"lags names {unknown}, but the logged states and the inputs are {names}.")
    counts = {name: arrays.count("lags", lags[name], least=0) for name in names if name in lags}
    if sum(counts.values()) > MOST_PASTS:
        raise Error(
            f"These lags keep {sum(counts.values())} past values, and the limit is {MOST_PASTS}. Name fewer, as in "
            f"lags={{{names[0]!r}: 2}}, or take a longer step."
        )
    return {name: count for name, count in counts.items() if count}


def lagged_model(model: UncertainPlant, lags: Lags, runs: LoggedRuns) -> UncertainPlant:
    """The `model` on a plant with these lags and linear terms. The `runs` give the terms their centres and limits."""
    plant, past = model.unloaded_plant, pasts(lags)
    present, n, k = plant.states + plant.inputs, len(plant.states), len(plant.parameters)
    values = np.hstack([runs.guess, runs.inputs])
    centre, size = values.mean(axis=0), values.std(axis=0)
    # The logs say nothing of a signal that never moves, and a term in it would only add doubt.
    moving = [name for name in _signals(model, runs) if size[(i := present.index(name))] > 1e-6 * present.radius[i]]
    driven, bare = [name for name in moving if name in plant.states.names], has_no_equations(plant)
    terms = [Past(name, 0) for name in moving if bare] + [each for each in past if each.signal in moving]

    factors: dict[str, tuple[float, float]] = {}
    # A stable law of order k has factors of up to k over k/2. The signals' sizes turn that into their units.
    order = 1 + max((lags.get(name, 0) for name in driven), default=0)
    reach = 2.0 + min(math.comb(order, order // 2), 20)
    for name in driven:
        own = size[present.index(name)]
        widths = {f"{name} from {term.name}": own / size[present.index(term.signal)] for term in terms}
        widths |= {f"{name} drift": own} if bare else {}
        factors |= {key: (-reach * width, reach * width) for key, width in widths.items()}

    roomy = Signals(present.names, present.centre - _ROOM * present.radius, present.centre + _ROOM * present.radius)
    states = plant.states.limits | {each.name: roomy.limits[each.signal] for each in past}
    x, u, p = ca.SX.sym("x", len(states)), ca.SX.sym("u", len(plant.inputs)), ca.SX.sym("p", k + len(factors))
    signal = dict(zip([*states, *plant.inputs.names], ca.vertsplit(ca.vertcat(x, u)), strict=True))
    factor = dict(zip([*plant.parameters.names, *factors], ca.vertsplit(p), strict=True))
    own_parameters = ca.vertcat(ca.SX(0, 1), *ca.vertsplit(p)[:k])
    following = plant.function(x[:n], u, own_parameters)
    for name in driven:
        step = factor[f"{name} drift"] if bare else 0
        for term in terms:
            origin = signal[term.signal] if term.age else centre[present.index(term.signal)]
            step += factor[f"{name} from {term.name}"] * (signal[term.name] - origin)
        following[present.index(name)] += step
    following = ca.vertcat(following, *(signal[Past(each.signal, each.age - 1).name] for each in past))

    arguments = [x, u, p] if p.numel() else [x, u]
    limits = zip(plant.inputs.names, plant.rate_limits.tolist(), strict=True)
    extended = Plant(
        ca.Function("dynamics", arguments, [following]),
        dt=plant.dt,
        states=states,
        inputs=plant.inputs.limits,
        parameters=plant.parameters.limits | factors,
        rate_limits={name: limit for name, limit in limits if np.isfinite(limit)},
        constraints=ca.Function("constraints", arguments, [plant.constraints(x[:n], u, own_parameters)]),
    ).with_sensors_of(plant)
    sizes = ("noise_std", "start_std", "offset_std")
    return model.on_plant(extended.with_lags(lags)).replace(
        unknown=(*model.unknown, *factors),
        kernels=(*(kernel and _skipping(kernel, plant, len(past)) for kernel in model.kernels), *[None] * len(past)),
        **{name: np.pad(getattr(model, name), (0, len(past))) for name in sizes},
    )


def _signals(model: UncertainPlant, runs: LoggedRuns) -> list[str]:
    plant = model.plant
    read = sorted(set(read_states(plant, runs.readings).values()))
    return [*(plant.states.names[i] for i in read), *plant.inputs.names]


def _skipping(kernel: Kernel, plant: Plant, count: int) -> Kernel:
    """The same kernel, once `count` further states stand between the states and the inputs."""
    n, size = len(plant.states), len(plant.states) + len(plant.inputs)
    terms = ([k.replace(on=[i + count * (i >= n) for i, _ in k.columns(size)]) for k in term] for term in kernel.terms)
    return functools.reduce(operator.add, (functools.reduce(operator.mul, term) for term in terms))
