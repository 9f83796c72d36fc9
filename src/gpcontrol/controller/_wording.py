"""A certificate as its reader sees it: the verdict, which is all that some readers see, and then its parts.

The terminal, the report and the C header all show these same parts.
"""

import re

from gpcontrol.controller import _notes
from gpcontrol.controller._figures import counted, rounded_up
from gpcontrol.controller._findings import Claim, Findings
from gpcontrol.controller._signal_table import signal_tables
from gpcontrol.layout import Banner, Bullets, Notes, Table

_UNCERTIFIED = "NOT CERTIFIED"
_BACKTESTS = {"failed": "FAILED its backtest", "inconclusive": "had an inconclusive backtest"}


def summary(c: Findings) -> str:
    cost = "cost not compared" if c.excess is None else f"cost {c.excess:+z.2%}"
    model = [f"model {words}" for words in _backtest(c)]
    return ", ".join(["certified" if c.certified else _UNCERTIFIED, cost, *model])


def verdict(c: Findings) -> list[str]:
    """Its paragraphs. Each sentence of a cause has its own, since some of them list a value for every signal."""
    aim = "on closed loops, not to copy inputs" if c.match == "runs" else "to copy the teacher's inputs"
    rest = " ".join([*(f"Its model {words}." for words in _backtest(c)), _cost(c), f"It was trained {aim}."])
    if not c.certified:
        cause, *details = re.split(r"(?<=\.) (?=[A-Z])", c.reason)
        return [f"{_UNCERTIFIED}. {cause}", *details, rest]
    looser = f" ({c.check_risk:.12g} for accepted)" if c.check_risk and c.check_risk > c.risk else ""
    return [f"Certified at risk {c.risk:.12g}{looser} with confidence {c.confidence:.12g}. {rest}"]


def parts(c: Findings) -> list[Banner | Table | Notes | Bullets]:
    """Only a controller that is not certified needs the places of its failed trials."""
    banner = Banner("bad" if not c.certified else "doubt" if _backtest(c) else "good", verdict(c))
    notes = [_notes.conditions(c), _notes.measurements(c), *([] if c.certified else [_notes.failures(c)])]
    lists = [_carried_over(c), _not_promised(c), _not_promised_of_the_guard(c)]
    filled: list[Notes | Bullets] = [*(part for part in notes if part.notes), *(part for part in lists if part.items)]
    return [banner, _claims(c), *signal_tables(c), *filled]


def _backtest(c: Findings) -> list[str]:
    if not c.model or c.model["trust"] == "passed":
        return []
    return [_BACKTESTS.get(c.model["trust"], "had no backtest")]


def _cost(c: Findings) -> str:
    if c.excess is None:
        return "Its cost could not be compared with the teacher's."
    runs = "On the exact plant its runs" if c.model else "Its runs"
    if not round(c.excess, 4):
        return f"{runs} cost as much as the teacher's."
    return f"{runs} cost {abs(c.excess):.2%} {'less' if c.excess < 0 else 'more'} than the teacher's."


def _claims(c: Findings) -> Table:
    """A controller that was trained on its runs may be far from the teacher's inputs, so that claim then comes last."""
    claims = sorted(c.claims, key=lambda claim: c.match == "runs" and claim.name == "error")
    rows = [[claim.name, _risk(c, claim), _failures(claim), _event(c, claim.name)] for claim in claims]
    return Table(["Claim", "Risk at most", "Failures", "The bad event"], rows, title="Claims", prose=True)


def _risk(c: Findings, claim: Claim) -> str:
    if claim.risk_bound >= 1:
        return "not bounded"
    allowed = c.check_risk if claim.name == "accepted" and c.check_risk else c.risk
    return rounded_up(claim.risk_bound, 3) + " (too high)" * (claim.risk_bound > allowed)


def _failures(claim: Claim) -> str:
    return f"{claim.failures:,} of {claim.trials:,}" if claim.trials else "untested"


def _event(c: Findings, name: str) -> str:
    kind, _, figure = name.partition(" of ")
    if figure:
        bound, after = c.watched[figure][kind], f" after step {c.grace:,}" if c.grace else ""
        limit = "its bound" if bound is None else rounded_up(bound, 4)
        return f"A run's {kind} {figure}{after} exceeds {limit}"
    ends = ", or does not end in the goal" if c.goal and not c.moving else ""
    match name:
        case "closed_loop" if c.moving:
            strays = f", or is outside the goal for more than {counted(c.grace or 0, 'step')} in a row" * bool(c.goal)
            return f"A mission of {counted(c.steps, 'step')} breaks a limit{strays}"
        case "closed_loop":
            return f"A run of {counted(c.steps, 'step')} breaks a limit{ends}"
        case "error":
            return f"At a start, the input is off the teacher's by more than {_tolerance(c)}"
        case "whole_run":
            return f"At some step of such a run the teacher is not solved, or the error exceeds {_tolerance(c)}"
        case "accepted":
            steps, wait = (c.takeovers["steps"], c.takeovers["wait"]) if c.takeovers else (c.steps, 0)
            length = f"{steps:,} to {steps + wait:,} steps" if wait else counted(steps, "step")
            return f"A run of {length} after a takeover breaks a limit{ends}"
        case "guarded" if c.guard:
            return f"A hostile pilot breaks a limit through the guard within {counted(c.guard['steps'], 'step')}"
    raise ValueError(f"no claim is called {name!r}")


def _tolerance(c: Findings) -> str:
    sizes = ", ".join(f"{rounded_up(size, 4)} in {name}" for name, size in c.tolerance.items())
    return sizes + " (the largest seen when it was distilled)" * c.measured if sizes else "its error bound"


def _whole_run_holds(c: Findings) -> bool:
    return c.has_claim("whole_run") and c.claim("whole_run").risk_bound <= c.risk


def _carried_over(c: Findings) -> Bullets:
    words = (
        "On the runs that whole_run covers, the design's recursive feasibility and input-to-state stability carry over "
        f"for those {counted(c.steps, 'step')}, as far as its listed conditions were checked"
    )
    return Bullets("From the robust design", [words] if _whole_run_holds(c) and c.unmet_conditions == [] else [])


def _not_promised(c: Findings) -> Bullets:
    items = [
        *([] if c.certified else ["That this controller is fit for use, since it is not certified"]),
        f"Anything after {counted(c.steps, 'step')}, about one given start, or about starts drawn in another way",
        "Anything where the teacher is infeasible, "
        + ("unless the check accepts the start" if c.check_risk else "which the C code cannot detect"),
        "Anything about a real plant that the model does not describe, or about sensors that fail"
        if c.model
        else "Anything about a plant that differs from the model, or about noisy measurements",
    ]
    if c.parameters_change:
        items.append("Anything about parameters that change in other ways than were drawn")
    elif c.has_parameters:
        items.append("Anything about parameters that change during a run")
    if any(c.disturbance.values()):
        items.append("The worst disturbance: each run had one drawn at random from the corners of its bound")
    if c.unmet_conditions:
        items.append(f"Recursive feasibility or stability, as the design fails: {'; '.join(c.unmet_conditions)}")
    elif not _whole_run_holds(c):
        items.append("Recursive feasibility or stability, as no claim bounds the input's error all along a run")
    elif c.unmet_conditions is None:
        items.append("Recursive feasibility or stability, as the teacher has no robust design")
    return Bullets("Not promised", items)


def _not_promised_of_the_guard(c: Findings) -> Bullets:
    items = []
    if c.guard:
        held = not c.guard["changes"] and (c.has_parameters or c.model)
        items = [
            "Anything about other pilots, such as one that knows the plant better than the model does",
            *(["Anything about a parameter or a load that changes unannounced"] if held else []),
            f"Anything after {counted(c.guard['steps'], 'step')}, so over a longer time the risk adds up",
            "Anything if the guard is started at a state that the check refuses"
            + ", or beyond the teacher's starts" * bool(c.guard["changes"]),
            "That the plant reaches any goal",
        ]
    return Bullets("Not promised of the guard", items)
