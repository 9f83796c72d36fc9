"""A certificate's notes: the conditions under which its claims were tested, and what was only measured."""

from collections.abc import Callable, Mapping, Sequence

from gpcontrol.controller._figures import counted, percent, rounded_down, rounded_up
from gpcontrol.controller._findings import Findings
from gpcontrol.layout import Notes

# A step of the model that is nearer to its ODE than this, in half-ranges, goes without saying.
_ACCURATE = 1e-4

# The sentences of one note. Those that are empty do not apply to this certificate.
Sentences = list[str]


def conditions(c: Findings) -> Notes:
    writers = {
        "Code": _code,
        "Starts": _starts,
        "Missions": _missions,
        "Limits": _limits,
        "Goal": _goal,
        "Rest": _unreachable,
        "Plant": _plant,
        "Loads": _loads,
        "Backtest": _backtest,
        "Takeover": _takeover,
        "Check": _no_check,
        "Pilots": _pilots,
        "Solves": _failed_solves,
    }
    return _notes("How it was tested", c, writers)


def measurements(c: Findings) -> Notes:
    writers = {"Mean cost": _cost, "Check": _acceptance, "Guard": _passed, "Overshoot": _overshoot}
    return _notes("Measured, and not guaranteed", c, writers)


def failures(c: Findings) -> Notes:
    return Notes("Where trials failed", [(name, f"They failed {place}.") for name, place in c.failed_at.items()])


def _notes(title: str, c: Findings, writers: Mapping[str, Callable[[Findings], Sentences]]) -> Notes:
    notes = {label: " ".join(filter(None, write(c))) for label, write in writers.items()}
    return Notes(title, [(label, note) for label, note in notes.items() if note])


def _listed(names: Sequence[str]) -> str:
    """As in "a, b and c". A comma sets the last apart from an item that is itself such a list."""
    last = ", and " if any(" and " in name for name in names) else " and "
    return last.join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _code(c: Findings) -> Sentences:
    law = counted(c.points, "network unit" if c.match == "runs" else "kernel point")
    training = "" if c.training_solves is None else f" ({c.training_solves:,} for training)"
    code = f"the compiled {c.precision} code{', with its observer' * bool(c.model)}"
    return [
        f"Fresh trials ran {code}." if any(claim.trials for claim in c.claims) else "No trial was run.",
        f'Its law has {law} (match="{c.match}") and took {counted(c.solves, "solve")}{training}.',
    ]


def _starts(c: Findings) -> Sentences:
    how = f"by the teacher's {'missions' if c.moving else 'start function'}" if c.custom_start else "uniformly"
    how += ", with the past of a plant that has stood still," * c.standing_start
    share = ""
    if c.feasible_share is not None:
        whole = "its draws" if c.custom_start else "such starts" if c.standing_start else "the box"
        share = f" (about {rounded_down(100 * c.feasible_share, 3)}% of {whole})"
    drawn = [name for name in c.start if c.model and name in c.model["drawn"]]
    return [
        f"Drawn {how} where the teacher is feasible{share}.",
        "Each counts, also one that the teacher would fail too." if c.moving else "",
        f"The model drew {_listed(drawn)}." if drawn else "",
    ]


def _missions(c: Findings) -> Sentences:
    if not c.missions:
        return []
    preview, ahead = list(c.missions["preview"]), counted(c.missions["ahead"], "step")
    sudden = [name for name in c.moving if name not in preview]
    seen = "them" if len(preview) > 1 else "it"
    return [
        f"They moved {_listed(c.moving)}." if c.moving else "The parameters stood still.",
        f"The controller saw {seen if preview == c.moving else _listed(preview)} {ahead} ahead." if preview else "",
        f"Changes of {_listed(sudden)} came unannounced." if sudden else "",
    ]


def _limits(c: Findings) -> Sentences:
    period = f" (dt = {c.signature.dt:g})" if c.signature else ""
    return [f"The {'model' if c.model else 'plant'}'s, with its constraints, judged at the sampling instants{period}."]


def _goal(c: Findings) -> Sentences:
    """Without `goal_parts`, the goal's own words hold its distances."""
    places, distances = [c.goal], {}
    if c.goal_parts:
        distances = c.goal_parts["distances"]
        places = [c.goal_parts["region"], "within the table's distance of the rest point" if distances else ""]
    free, widened = any(name not in (c.rest or {}) for name in distances), c.model and c.model["slack"]
    where = ", and ".join(filter(None, places))
    return [
        f"{where[:1].upper()}{where[1:]}." if where else "None: only the limits count.",
        "Where a free state rests depends on the start." if free else "",
        "Parameters may move the rest point." if c.rest and c.has_parameters else "",
        "The loop never quite settles, so a goal margin is added: as far as the teacher's linearised loop strays."
        if widened
        else "",
        "The table's distances include it." if widened and distances else "",
    ]


def _unreachable(c: Findings) -> Sentences:
    return [c.unreachable]


def _plant(c: Findings) -> Sentences:
    if not (model := c.model):
        return []
    gp = "random features that approximate a GP" if model.get("sampler") == "features" else "a GP"
    noisy = any(model[key] for key in ("noise_std", "offset_std", "measurement_std", "sensor_offset_std"))
    parts = [
        f"its own {_listed(model['drawn'])}" if model["drawn"] else "",
        f"its own unknown dynamics ({gp}) in {_listed(model['gp'])}" if model["gp"] else "",
        "only stable linear terms" if model.get("stable") else "",
        "the table's noise (std)" if noisy else "no noise",
        f"a delay of {counted(model['delay'], 'step')}" if model["delay"] else "",
    ]
    return [f"From the model, with {_listed([part for part in parts if part])}."]


def _loads(c: Findings) -> Sentences:
    if not c.model or not (loads := c.model.get("stepped")):
        return []
    within = f"within the first {counted(c.model['last_load_step'], 'step')}"
    return [f"{_listed(loads)}{' each' * (len(loads) > 1)} stepped once, {within}, to any value in its range."]


def _backtest(c: Findings) -> Sentences:
    return [c.model["verdict"]] if c.model else []


def _takeover(c: Findings) -> Sentences:
    if not c.has_claim("accepted"):
        return []
    if c.takeovers is None:
        return ["A start drawn among those that the check accepts, whether or not the teacher is feasible there."]
    held = f"Then {_held(c)}." if c.parameters_change else ""
    if not c.takeovers["wait"]:
        return [
            "A state that the check accepts, drawn from the teacher's starts to anywhere within the limits, feasible "
            "or not.",
            held,
        ]
    return [
        "From the teacher's starts to anywhere within the limits, other controllers drove for up to "
        f"{counted(c.takeovers['wait'], 'step')} while the observer listened.",
        "The loop took over once its status was below 2 and the check accepted.",
        held,
    ]


def _held(c: Findings) -> str:
    """What happens to parameters in a test without missions and steps of load."""
    if c.missions and c.missions["preview"]:
        return "parameters stood still, or followed their preview"
    return "parameters and loads stood still" if c.model else "parameters stood still"


def _no_check(c: Findings) -> Sentences:
    return ["The controller has no check.", c.unchecked] if c.unchecked else []


def _pilots(c: Findings) -> Sentences:
    if not c.guard:
        return []
    wait, changes = c.guard["wait"], c.guard["changes"]
    starts = "at the teacher's starts" if changes else "from the teacher's starts to anywhere within the limits"
    first = f", at one of its first {wait + 1:,} steps and with a status below 2" if wait else ""
    held = f"Then {_held(c)}." if c.has_parameters or c.parameters_change else ""
    return [
        "In equal shares, hostile pilots proposed bang-bang inputs, pushed at one limit, aimed the law beyond a limit, "
        "searched for the worst input that is passed, and proposed erratic inputs.",
        f"The plant started {starts}, and a run counted once the check accepted it{first}.",
        "Parameters and loads changed as in the controller's own runs." if changes else held,
    ]


def _failed_solves(c: Findings) -> Sentences:
    if not c.failed_solves:
        return []
    return [
        f"The teacher failed on {counted(c.failed_solves, 'trial')}, counted against every claim that needs solves."
    ]


def _cost(c: Findings) -> Sentences:
    if c.cost is None:
        return []
    error = c.cost.get("standard_error")
    error_words = "" if error is None else f", standard error {error:.2%}"
    shows = c.excess is not None and round(max(abs(c.excess), error or 0), 4)
    change = f" ({c.excess:+z.2%}{error_words})" if shows else ""
    runs = counted(int(c.cost["runs"]), "mission" if c.moving else "run")
    alone = ", with no observer, on the teacher's exact plant" if c.model else ""
    return [
        f"{c.cost['controller']:.6g} against the teacher's {c.cost['teacher']:.6g}{change}, over {runs} of "
        f"{counted(int(c.cost['steps']), 'step')} that broke no limit{alone}.",
        "" if c.max_excess is None else f"It was held to max_excess={c.max_excess:g}.",
    ]


def _acceptance(c: Findings) -> Sentences:
    if not c.has_claim("accepted"):
        return []
    asked = ", given their true state and parameters and not an estimate" if c.model else ""
    return [
        f"It accepted {percent(c.accepted_share or 0)} of the feasible starts{asked}.",
        ""
        if c.trusted_share is None
        else f"Runs that kept their limits were trusted at {percent(c.trusted_share)} of their steps.",
    ]


def _passed(c: Findings) -> Sentences:
    return [f"It found {percent(c.guard['passed_share'])} of the pilots' proposals safe."] if c.guard else []


def _overshoot(c: Findings) -> Sentences:
    if c.between is None:
        return []
    passed = ", ".join(f"{name} by up to {rounded_up(size, 2)}" for name, size in c.between["overshoot"].items())
    found = f"the ODE passed the limits of {passed}" if passed else "no state was seen to pass its limits"
    error = c.between["step_error"]
    return [
        f"Between samples {found}, on {counted(c.between['runs'], 'run')} that kept them at every sample.",
        f"A step of the model is up to {rounded_up(100 * error, 2)}% of a half-range off the ODE."
        if error > _ACCURATE
        else "",
    ]
