"""A certificate as sentences. The first paragraph is the verdict, which is all that some readers see."""

from __future__ import annotations

import decimal
import math

from gpcontrol.controller._findings import Claim, Findings
from gpcontrol.controller._tested_on import model_paragraphs

UNCERTIFIED = "NOT CERTIFIED"

_BACKTESTS = {"failed": "FAILED its backtest", "inconclusive": "had an inconclusive backtest"}
# A step of the model that is nearer to its ODE than this, in half-ranges, goes without saying.
_ACCURATE = 1e-4


def summary(c: Findings) -> str:
    excess = _excess(c)
    cost = "cost not compared" if excess is None else f"cost {excess:+.2%}"
    return ", ".join(["certified" if c.certified else UNCERTIFIED, cost, *[f"model {words}" for words in _backtest(c)]])


def paragraphs(c: Findings) -> list[str]:
    claims = sorted(c.claims, key=lambda claim: c.match == "runs" and claim.name == "error")
    lines = [
        _verdict(c),
        _population(c),
        c.unreachable,
        _missions(c),
        *(model_paragraphs(c.model) if c.model else ()),
        *(_claim(c, claim) for claim in claims),
        c.unchecked and f"The controller has no check. {c.unchecked}",
        _failed_solves(c),
        _cost(c),
        _between(c),
        _not_promised(c),
    ]
    return list(filter(None, lines))


def _excess(c: Findings) -> float | None:
    """Format 1 recorded the two costs alone."""
    if c.cost is None or "excess" in c.cost:
        return None if c.cost is None else c.cost["excess"]
    return (c.cost["controller"] - c.cost["teacher"]) / abs(c.cost["teacher"]) if c.cost["teacher"] else None


def _backtest(c: Findings) -> list[str]:
    if not c.model or c.model["trust"] == "passed":
        return []
    return [_BACKTESTS.get(c.model["trust"], "had no backtest")]


def _verdict(c: Findings) -> str:
    excess = _excess(c)
    return " ".join([
        f"Certified at risk {c.risk:.12g} with confidence {c.confidence:.12g}."
        if c.certified
        else f"{UNCERTIFIED}. {c.reason}",
        *(f"Its model {words}." for words in _backtest(c)),
        "Its cost could not be compared with the teacher's."
        if excess is None
        else f"Its runs cost {abs(excess):.2%} {'less' if excess < 0 else 'more'} than the teacher's.",
        'It was held to its own closed-loop runs (match="runs"), and not to the teacher\'s inputs.'
        if c.match == "runs"
        else 'It was held to the teacher\'s inputs (match="inputs").',
    ])  # fmt: skip


def _population(c: Findings) -> str:
    box = ", ".join(f"{name} in [{low:.6g}, {high:.6g}]" for name, (low, high) in c.start.items())
    if c.feasible_share is not None:
        whole = "its draws" if c.custom_start else "such starts" if c.standing_start else "that box"
        box += f", which is about {100 * c.feasible_share:.3g}% of {whole}"
    if c.rest:
        # Rounded to a millionth of the start box, so that a solver's rounding does not read as an offset.
        digits = {name: 6 - math.ceil(math.log10(high - low)) for name, (low, high) in c.start.items()}
        point = ", ".join(f"{name} = {round(value, digits[name]) + 0:.6g}" for name, value in c.rest.items())
        box += f". The resting point is {point}" + ", and may move with the parameters" * c.has_parameters
    if c.model and (names := [name for name in c.start if name in c.model["drawn"]]):
        box += f". The model drew {', '.join(names)}, within those limits"
    size = f"is a network of {c.points:,} ridge functions" if c.match == "runs" else f"has {c.points:,} points"
    trained = "" if c.training_solves is None else f", {c.training_solves:,} of them for training"
    function = "missions" if _moving(c) else "start function"
    drawn = f"by the teacher's {function}" if c.custom_start else "uniformly"
    drawn += ", with the past of a plant that has stood still," * c.standing_start
    return (
        f"The controller {size} and took {c.solves:,} solves{trained}. The claims are about its compiled "
        f"{c.precision} code, at a start drawn {drawn} from where the teacher is feasible within {box}."
    )


def _moving(c: Findings) -> list[str]:
    return list(c.missions["moving"]) if c.missions else []


def _missions(c: Findings) -> str:
    if not c.missions:
        return ""
    moving, preview = _moving(c), c.missions["preview"]
    sudden = [name for name in moving if name not in preview]
    sentences = [
        f"Each run is a mission on which {', '.join(moving)} moved." if moving else "The parameters stood still.",
        f"The controller saw {', '.join(preview)} {c.missions['ahead']} steps ahead." if preview else "",
        f"Changes of {', '.join(sudden)} came unannounced." if sudden else "",
        "Every mission with a feasible start counts, also one that the teacher would fail too." if moving else "",
    ]
    return " ".join(filter(None, sentences))


def _claim(c: Findings, claim: Claim) -> str:
    seen = f"{claim.failures:,} of {claim.trials:,} fresh trials {'exceeded it' if ' of ' in claim.name else 'failed'}"
    seen += f", {c.failed_at[claim.name]}" if claim.name in c.failed_at else ""
    if claim.risk_bound >= 1:
        chance = f"a probability that is not bounded ({seen if claim.trials else 'untested'})"
    else:
        chance = f"probability at most {_up(claim.risk_bound, 3)} ({seen})"
    if claim.name == "guarded":
        return _guarded(c, chance)
    return f"{claim.name}: {_event(c, claim.name)} with {chance}.{_acceptance(c) if claim.name == 'accepted' else ''}"


def _event(c: Findings, name: str) -> str:
    kind, _, figure = name.partition(" of ")
    if figure:
        bound = c.watched[figure][kind]
        after = f" after its first {c.grace:,} steps" if c.grace else ""
        limit = "its bound" if bound is None else _up(bound, 4)
        return f"A run breaks a constraint, or its {kind} {figure}{after} exceeds {limit},"
    sizes = ", ".join(f"{_up(size, 4)} in {name}" for name, size in c.tolerance.items())
    sizes += " (the largest seen when it was distilled)" if c.measured and sizes else ""
    ends = f", or does not end {c.goal}," if c.goal and not _moving(c) else ""
    strays = f", or for more than {c.grace} steps in a row is not {c.goal}," if c.goal and _moving(c) else ""
    return {
        "error": f"{'At its start the' if _moving(c) else 'The'} controller differs from the teacher by more than "
        f"{sizes or 'its error bound'}",
        "closed_loop": f"A {'mission' if _moving(c) else 'run'} of {c.steps:,} steps breaks a constraint{ends}{strays}",
        "whole_run": f"At some step of such a run the teacher is not solved, or the error exceeds {sizes},",
        "accepted": f"{_takeover(c)} breaks a constraint{ends}",
    }[name]


def _takeover(c: Findings) -> str:
    if c.takeovers is None:
        return (
            "From a start drawn among those that the check accepts, whether or not the teacher is feasible there, a "
            f"run of {c.steps:,} steps"
        )
    steps, wait = c.takeovers["steps"], c.takeovers["wait"]
    held = ""
    if _moving(c) or (c.model and c.model.get("stepped")):
        held = " Afterwards the parameters did as their preview said, if they had one, and otherwise stood still."
    if not wait:
        return (
            "The check was asked about states from the teacher's starts to anywhere within the limits, feasible or "
            f"not.{held} From one that it accepts, a run of {steps:,} steps"
        )
    return (
        "The plant started from the teacher's starts to anywhere within the limits, and other controllers drove it for "
        f"up to {wait:,} steps while the observer listened. The loop took over when its status was below 2 and the "
        f"check accepted its estimate.{held} The run of {steps:,} to {steps + wait:,} steps after such a takeover"
    )


def _guarded(c: Findings, chance: str) -> str:
    assert c.guard is not None
    steps, wait, changes = (c.guard[name] for name in ("steps", "wait", "changes"))
    starts = "at the teacher's starts" if changes else "from the teacher's starts to anywhere within the limits"
    first = f", at one of its first {wait + 1:,} steps and with a status below 2" if wait else ""
    limits = ["anything about other pilots, such as one that knows the plant better than the model does"]
    if changes:
        moved = " Missions went on and loads stepped as in the controller's own runs."
    elif c.has_parameters or c.model:
        moved = " Parameters did as their first preview said, if they had one, and otherwise stood still."
        limits.append("anything about a parameter or a load that changes unannounced")
    else:
        moved = ""
    limits += [
        f"anything after those {steps:,} steps, so over a longer time the risk adds up",
        "anything if the guard is started at a state that the check refuses",
        "that the plant reaches any goal",
    ]
    return (
        "guarded: Hostile pilots drove the plant through the guard. In equal shares they proposed bang-bang inputs, "
        "pushed at one limit, aimed the law beyond a limit, searched for the worst input that is passed, and proposed "
        f"erratic inputs. The plant started {starts}, and a run counted once the check accepted it{first}.{moved} "
        f"Such a run breaks a constraint within {steps:,} steps with {chance}. The guard found "
        f"{_percent(c.guard['passed_share'])} of those proposals safe. Not promised of the guard: {'; '.join(limits)}."
    )


def _acceptance(c: Findings) -> str:
    asked = ", when it was given their true state and parameters and not an estimate" if c.model else ""
    words = f" The check accepted {_percent(c.accepted_share or 0)} of the feasible starts that were tried{asked}."
    if c.trusted_share is not None:
        words += f" On runs that kept their limits, the loop was trusted at {_percent(c.trusted_share)} of the steps."
    return words


def _failed_solves(c: Findings) -> str:
    but = " but accepted, which needs no solves" if c.check_risk else ""
    but = " but accepted and guarded, which need no solves" if c.guard else but
    words = f"The teacher failed on {c.failed_solves:,} trial(s), which count as failures of each claim{but}."
    return words if c.failed_solves else ""


def _cost(c: Findings) -> str:
    if c.cost is None:
        return ""
    excess, error = _excess(c), c.cost.get("standard_error")
    error_words = "" if error is None else f", with a standard error of {error:.2%}"
    change = "" if excess is None else f" ({excess:+.2%}{error_words})"
    return (
        f"Mean closed-loop cost over {c.cost['runs']} {'missions' if _moving(c) else 'runs'} of {c.cost['steps']} "
        f"steps that broke no constraint: {c.cost['controller']:.6g} against the teacher's {c.cost['teacher']:.6g}"
        f"{change}. This is a measurement, not a bound"
        + (", and is of the law alone on the teacher's exact model." if c.model else ".")
        + ("" if c.max_excess is None else f" It was held to max_excess={c.max_excess:g}.")
    )


def _between(c: Findings) -> str:
    if c.between is None:
        return ""
    passed = ", ".join(f"{name} by up to {_up(size, 2)}" for name, size in c.between["overshoot"].items())
    found = f"the ODE passed the limits of {passed}" if passed else "no state was seen to pass its limits"
    error = c.between["step_error"]
    return (
        f"Limits and constraints are judged at the sampling instants. Between samples {found}, on "
        f"{c.between['runs']:,} runs that kept them at every sample. This too is a measurement."
        + (f" A step of the model is up to {_up(100 * error, 2)}% of a half-range off the ODE." * (error > _ACCURATE))
    )


def _not_promised(c: Findings) -> str:
    limits = [
        f"anything after those {c.steps:,} steps",
        "anything about one given start, or about starts drawn in another way",
        "anything where the teacher is infeasible, "
        + ("unless the check accepts the start" if c.check_risk else "which the C code cannot detect"),
        "anything about a real plant that the model does not describe, or about sensors that fail"
        if c.model
        else "anything about a plant that differs from the model, or about noisy measurements",
    ]
    if _moving(c) or (c.model and c.model.get("stepped")):
        limits.append("anything about parameters that change in other ways than were drawn")
    elif c.has_parameters:
        limits.append("anything about parameters that change during a run")
    if any(c.disturbance.values()):
        limits.append("the worst disturbance: each run had one drawn at random from the corners of its bound")
    whole_run = any(claim.name == "whole_run" and claim.risk_bound <= c.risk for claim in c.claims)
    gained = ""
    if c.unmet_conditions:
        limits.append(f"recursive feasibility or stability, as the design fails: {'; '.join(c.unmet_conditions)}")
    elif whole_run and c.unmet_conditions is not None:
        gained = (
            "On the runs that whole_run covers, the design's recursive feasibility and input-to-state stability "
            f"carry over for those {c.steps:,} steps, as far as its listed conditions were checked. "
        )
    elif whole_run:
        limits.append("recursive feasibility or stability, as the teacher has no robust design")
    else:
        limits.append("an error within tolerance all along a run, which recursive feasibility and stability need")
    return f"{gained}Not promised: {'; '.join(limits)}."


def _percent(share: float) -> str:
    """Rounded down."""
    return f"{math.floor(1e4 * share) / 100:g}%"


def _up(value: float, digits: int) -> str:
    """A bound to a few digits, rounded so that it never reads as tighter than it is."""
    return f"{float(decimal.Context(digits, decimal.ROUND_CEILING).create_decimal(repr(value))):.{digits}g}"
