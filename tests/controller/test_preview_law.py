"""The step of a ridge law that reads a preview, against the same law written out in NumPy."""

import json

import casadi as ca
import numpy as np
import pytest
from formulas import previewing

from gpcontrol import expr, native, storage
from gpcontrol.controller import Formula, Projection, StepCode

SIZES = [{"previewed": 1, "ahead": 5}, {"states": 12, "previewed": 4, "ahead": 59, "components": 13, "units": (32, 8)}]


def step_of(formula):
    step = StepCode.of(formula).step
    head = expr.c_declaration(step, "t", formula.precision) + ";"
    library = native.load(expr.c_source([step], "t", formula.precision), head)

    def call(argument):
        u = np.empty(2, formula.precision)
        return u, library.lib.t_step(library.pointer(np.array(argument, formula.precision)), library.pointer(u))

    return call


def argument_of(formula, rng, components, unseen=0.0):
    """With a preview that has these components, and a part of this length that the projection cannot see."""
    signature, projection = formula.signature, formula.law.projection
    x, p, _, previous = signature.blocks(formula.box.centre + 0.2 * formula.box.radius * rng.uniform(-1, 1))
    across = rng.normal(size=len(projection.units))
    across -= projection.basis.T @ projection.basis @ across
    offsets = projection.basis.T @ components + unseen * across / np.linalg.norm(across)
    present = np.repeat(np.delete(p, 1), signature.ahead)
    return signature.argument(x + rng.normal(0, 0.2, len(x)), p, previous, present + offsets * projection.units)


def by_hand(law, argument, components):
    x, p, _, previous = law.signature.blocks(argument)
    u, moved = np.array([p[1] * np.sin(p[0]), 0.5]), p - law.signature.parameters.centre

    def network(*features):
        known = np.append(np.concatenate(features) * law.scale, 1)
        for layer in law.layers[:-1]:
            known = np.append(known, layer @ known + np.hypot(layer @ known, 1 / 8))
        return law.layers[-1] @ known

    return u + network(x - p[0], moved, previous - u, components) - network(0 * x, moved, 0 * u, 0 * components)


@pytest.mark.parametrize("sizes", SIZES)
def test_the_step_reads_the_components_and_flags_what_they_do_not_hold(sizes):
    formula, rng = previewing(**sizes), np.random.default_rng(1)
    formula = Formula.from_json(json.loads(storage.document_text("any", 1, formula.to_json()))["content"])
    step, law, symbols = step_of(formula), formula.law, ca.SX.sym("argument", len(formula.box))
    expression = ca.Function("law", [symbols], [law.expression(symbols)])
    for _ in range(20):
        components = rng.uniform(-0.3, 0.3, len(law.projection))
        beyond = np.append(components[:-1], -0.5)
        for given, unseen, status in [(components, 0.03, 0), (components, 0.033, 1), (beyond, 0, 1)]:
            argument = argument_of(formula, rng, given, unseen)
            expected = by_hand(law, argument, np.clip(given, -0.4, 0.4))
            assert step(argument) == (pytest.approx(expected, abs=2e-5), status)
            np.testing.assert_allclose(expression(argument).full().ravel(), expected, atol=1e-9)


@pytest.mark.parametrize("sizes", SIZES)
def test_each_entry_of_a_long_argument_is_held_and_tested(sizes):
    formula = previewing(**sizes)
    step, box = step_of(formula), formula.box
    inside = argument_of(formula, np.random.default_rng(2), np.zeros(len(formula.law.projection)))
    for i in range(len(box)):
        edge, outside, lost = (np.where(np.arange(len(box)) == i, v, inside) for v in (box.high, 1e30, np.nan))
        assert (step(outside)[0].tolist(), step(outside)[1]) == (step(edge)[0].tolist(), 1)
        assert (step(lost)[0].tolist(), step(lost)[1]) == ([0, 0], 2)
    assert step(np.append(box.high[0], inside[1:]))[1] == 0


@pytest.mark.parametrize(
    ("name", "value"), [("basis", np.ones((4, 20))), ("units", [1.0]), ("unseen", -1), ("reach", [])]
)
def test_a_projection_that_is_unfit_is_not_read(name, value):
    formula = previewing()
    content = formula.law.projection.to_json() | {name: value}
    with pytest.raises(ValueError, match="projection"):
        Projection.from_json(content, formula.signature)
