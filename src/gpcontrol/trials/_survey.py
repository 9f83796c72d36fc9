"""Drawing starts at which the teacher is feasible: a first survey, and the batches of a test."""

from collections.abc import Iterator

import numpy as np

from gpcontrol import stats
from gpcontrol.arrays import Array
from gpcontrol.errors import Error
from gpcontrol.teachers import Labels, Outcome
from gpcontrol.trials._labeller import Labeller
from gpcontrol.trials._pool import LabelPool
from gpcontrol.trials._ranges import describe, locate
from gpcontrol.trials._setup import TrialSetup
from gpcontrol.trials._starts import Starts

_LEAST_FEASIBLE_SHARE = 0.02
_FIRST_STARTS = 200
_FIRST_BATCH, _LARGEST_BATCH = 500, 20_000


def survey(
    labeller: Labeller, pool: LabelPool, wanted: int, most: int, rng: np.random.Generator, *, plans: bool = False
) -> tuple[Array, Array]:
    """Draw starts until `wanted` are feasible or about `most` are drawn. Refuses a teacher with nothing to teach.

    Returns the feasible starts (n, n_args) and their inputs (n, steps, n_inputs): whole `plans`, or their first step.
    """
    teacher = labeller.teacher
    labeller.progress.stage("Surveying the teacher")
    starts, inputs, drawn, found = [], [], 0, 0
    while found < wanted and drawn < most:
        batch = teacher.draw(
            rng, min(max(_FIRST_STARTS, min(drawn // 2, (wanted - found) * drawn // max(found, 1))), most)
        )
        labels = labeller(batch, plans=plans)
        pool.add_uniform(batch, labels)
        solved = labels.outcomes == Outcome.SOLVED
        starts.append(batch[solved])
        inputs.append((labels.inputs[:, None] if labels.plans is None else labels.plans)[solved])
        drawn, found = drawn + len(batch), found + int(solved.sum())
        if len(pool.failed) > pool.feasible:
            raise Error(
                f"The teacher failed on {len(pool.failed)} of {pool.drawn} states, for example at "
                f"{describe(teacher.signature, pool.failed[0])}: {pool.reason}"
            )
        if stats.risk_bound(found, drawn, 0.95) < _LEAST_FEASIBLE_SHARE:
            break
    if found < min(wanted, max(_LEAST_FEASIBLE_SHARE * drawn, 2)):
        where = f", {locate(teacher.signature, np.vstack(starts))}" if found else ""
        raise Error(
            f"Almost no state is feasible: {found} of {drawn} drawn from the box{where}. Give start= "
            "a smaller box where the plant operates. If the MPC has a terminal set, a longer horizon also helps."
        )
    return np.vstack(starts), np.vstack(inputs)


def feasible_starts(
    setup: TrialSetup,
    labeller: Labeller,
    count: int,
    rng: np.random.Generator,
    pool: LabelPool,
    outcomes: list[int] | None = None,
) -> Iterator[tuple[Starts, Labels]]:
    """Batches of drawn starts that are not infeasible, `count` in all. Each label also goes to `pool`.

    The `outcomes` of all that were drawn, up to the last that is given out, are added to that list.
    """
    drawn = found = 0
    while found < count:
        share = (found + 1) / (drawn + 1)
        size = int(min((count - found) / share + 1, max(_FIRST_BATCH, drawn // 2), _LARGEST_BATCH, setup.batch))
        starts = setup.draw(rng, max(1, min(size, labeller.spare)))
        labels = labeller(starts.arguments)
        pool.add_uniform(starts.arguments, labels)
        rows = np.flatnonzero(labels.outcomes != Outcome.INFEASIBLE)[: count - found]
        drawn, found = drawn + len(starts), found + len(rows)
        labeller.progress.advance(len(rows) - len(starts))
        if outcomes is not None:
            outcomes += labels.outcomes[: None if found < count else rows[-1] + 1].tolist()
        if len(rows):
            yield starts[rows], Labels(labels.outcomes[rows], labels.inputs[rows], labels.reason)
