"""`NAME_update`, one period of the whole loop: from the readings to the law's argument, then the step.

With an observer, the argument is its estimate, predicted over the delay. Without one the readings are the states.
The status is the worst of the step's and the readings', so that 0 and 1 always mean that the loop is sound.
"""

import weakref
from typing import Any, NamedTuple

import numpy as np

from gpcontrol import expr
from gpcontrol.arrays import Array
from gpcontrol.controller._formula import Formula
from gpcontrol.controller._ridge import RidgeLaw
from gpcontrol.controller._rounding import rounded
from gpcontrol.controller._step import StepCode
from gpcontrol.expr import Field, Members, Record, Routine, Term, View, where
from gpcontrol.plant import Signals

PATIENCE = 3
"""Without an observer, the periods for which an old reading stands in for one that is not finite.

More rides out a longer dropout, and drives the plant blind for longer when a sensor has failed.
"""

_OUTSIDE, _SKIPPED = 1, 2


class State(NamedTuple):
    """The fields of the C struct `NAME_state`. The closed loop's memory holds them in this order."""

    input: Array
    argument: Array
    memory: Array


class UpdateCode(NamedTuple):
    """`init(s)`, `resume(s, u)`, and `update(s, y, p, u)`, which returns the status."""

    init: Routine
    resume: Routine
    update: Routine


def first_state(formula: Formula) -> State:
    """What `NAME_init` writes.

    After an observer's own memory stands the last finite value of each entry of `p`. Without an observer, the memory
    is for how many more periods old readings may stand in, and whether the parameters have ever been finite.
    """
    inputs, observer = formula.signature.inputs, formula.observer
    nearest_zero = np.clip(0.0, *rounded(inputs.low, inputs.high, formula.precision))
    memory = np.zeros(2) if observer is None else np.append(observer.initial, observer.interface.given.centre)
    parts = nearest_zero, formula.box.centre, memory
    return State(*(part.astype(formula.precision).astype(float) for part in parts))


def first_memory(formula: Formula) -> Array:
    """The same as one vector. With a guard, the share and the intervention follow."""
    return np.concatenate([*first_state(formula), [] if formula.guard is None else [1.0, 0.0]])


def state_record(formula: Formula) -> Record:
    first = first_state(formula)
    fields = {
        "argument": Field(len(first.argument), "What the law was given last."),
        "input": Field(len(first.input), "The last input. If the plant got another, write that here."),
        "memory": Field(len(first.memory), "Private."),
    }
    if formula.guard is not None:
        fields["share"] = Field((), "0 if the guard's last input was the law's, 1 if it was wanted, or between.")
        fields["intervened"] = Field((), "What the guard did last. It is 0 if it passed the input wanted.", "int")
    return Record("state", fields)


def context(formula: Formula, name: str) -> dict[str, Any]:
    """What the header, the self-test and the binding need."""
    interface = formula.interface
    return {
        "ny": len(interface.states),
        "np": len(interface.given),
        "first": first_state(formula),
        "state": expr.c_record(state_record(formula), name, formula.precision),
        "drawn": _drawn(formula),
        "patience": PATIENCE,
    }


_CODE: weakref.WeakKeyDictionary[Formula, UpdateCode] = weakref.WeakKeyDictionary()


def update_code(formula: Formula) -> UpdateCode:
    """The same routines for one formula, since writing them takes a while."""
    if formula not in _CODE:
        _CODE[formula] = _written(formula)
    return _CODE[formula]


def _written(formula: Formula) -> UpdateCode:
    record, inputs = state_record(formula), len(formula.signature.inputs)
    init = Routine("init")
    state = init.record("s", record)
    for name, values in first_state(formula)._asdict().items():
        state[name][:] = expr.table(f"first_{name}", values)
    if formula.guard is not None:
        state.number("share").set(1.0)
        state.number("intervened").set(0)

    resume = Routine("resume")
    state, u, acting = resume.record("s", record), resume.input("u", inputs), resume.local("acting", inputs)
    resume.note("A copy, since u may be s->input.")
    acting[:] = u
    resume.call(init, state)
    state["input"][:] = acting

    r, interface = Routine("update"), formula.interface
    state, y, p = r.record("s", record), r.input("y", len(interface.states)), r.input("p", len(interface.given))
    u = r.output("u", inputs)
    for k, place in enumerate(formula.signature.places["previous"].tolist()):
        state["argument"][place] = state["input"][k]
    status = (_direct if formula.observer is None else _observed)(r, formula, state, y, p, u)
    state["input"][:] = u
    return UpdateCode(init, resume, r.returns(status))


def _drawn(formula: Formula) -> Signals:
    """For each entry of `p`, what gives status 0: the law's box, or else the parameter's own limits."""
    interface, box = formula.interface, formula.box.limits
    ranges = [box.get(name, interface.parameters.limits[name]) for name, _ in interface.leads]
    return Signals(interface.given.names, *np.reshape(ranges, (-1, 2)).T)


def _observed(r: Routine, formula: Formula, state: Members, y: View, p: View, u: View) -> Term:
    assert formula.observer is not None
    own, given = len(formula.observer.initial), _drawn(formula)
    kept, status = state["memory"][own:], r.variable("status", 0)
    for i in r.loop(len(p)):
        limits = expr.table("limits", rounded(given.low, given.high, formula.precision, outwards=True))
        with r.when(p[i].within(limits[0, i], limits[1, i])):
            kept[i] = p[i]
        with r.otherwise():
            with r.when(p[i].is_finite()):
                kept[i] = p[i]
                status.set(where(status == 0, _OUTSIDE, status))
            with r.otherwise():
                status.set(_SKIPPED)
    r.note("The estimate is not sound if the input that acted is not known.")
    status.set(where(expr.every([entry.is_finite() for entry in state["input"]]), status, _SKIPPED))
    memory, argument = state["memory"][:own], state["argument"]
    seen = r.result_of("seen", formula.observer.observe, memory, state["input"], y, kept, argument)
    stepped = r.result_of("stepped", StepCode.of(formula).step, argument, u)
    status.set(where(seen > status, seen, status))
    return where(stepped > status, stepped, status)


def _direct(r: Routine, formula: Formula, state: Members, y: View, p: View, u: View) -> Term:
    code, signature, argument = StepCode.of(formula), formula.signature, state["argument"]
    patience, informed = state["memory"][:1], state["memory"][1:]
    read, told = r.variable("read", True), r.variable("told", True)
    for values, places, whole in ((y, signature.places["states"], read), (p, signature.given_places, told)):
        for i in r.loop(len(values)):
            with r.when(values[i].is_finite()):
                argument[i + int(places[0])] = values[i]
            with r.otherwise():
                whole.set(False)
    informed[0] = where(told, 1.0, informed[0])
    status = r.variable("status", _SKIPPED)
    # Without the rest for the present parameters, the law at the last readings is the best that is known.
    knows_rest = isinstance(formula.law, RidgeLaw) or formula.resting is not None or not len(p)
    with r.when((read | (patience[0] > 0.0) | expr.term(not knows_rest)) & (informed[0] != 0.0)):
        patience[0] = where(read, float(PATIENCE), expr.apply("fmax", patience[0] - 1.0, 0.0))
        stepped = r.result_of("stepped", code.step, argument, u)
        status.set(where(read & told, stepped, status))
    with r.otherwise():
        r.note(
            "Blind, the plant gets the input at which it rests under these parameters. Without them, the last input."
        )
        box, inside = expr.table("box", code.box), r.local("inside", len(argument))
        for i in r.loop(len(argument)):
            inside[i] = argument[i].clamped(box[0, i], box[1, i])
        present, rest = r.local("present", len(signature.parameters) + 1)[:-1], r.local("rest", len(y) + len(u))
        present[:] = [inside[i] for i in signature.places["parameters"].tolist()]
        if len(p):
            r.call(code.rest, present, rest)
        else:
            rest[len(y) :] = formula.rest.astype(float).tolist()
        u[:] = [where(informed[0] != 0.0, *pair) for pair in zip(rest[len(y) :], state["input"], strict=True)]
        r.call(code.limit, argument, inside, u)
    return status
