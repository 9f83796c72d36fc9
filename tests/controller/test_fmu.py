"""The FMU, as FMPy sees it."""

import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from formulas import complete, controller_of, crane, formula_of, previewing

import gpcontrol as gpc

fmpy = pytest.importorskip("fmpy")
from fmpy import fmi2  # noqa: E402
from fmpy.fmi2 import FMU2Slave  # noqa: E402
from fmpy.validation import validate_fmu  # noqa: E402


class Unit:
    def __init__(self, path, folder, name="crane", **initial):
        self.description, self.messages = fmpy.read_model_description(path), []
        self.references = {variable.name: variable.valueReference for variable in self.description.modelVariables}
        self.fmu = FMU2Slave(guid=self.description.guid, unzipDirectory=folder, modelIdentifier=name, instanceName="a")
        self.callbacks = fmi2.fmi2CallbackFunctions(
            logger=fmi2.fmi2CallbackLoggerTYPE(lambda _, *words: self.messages.append(words)),
            allocateMemory=fmi2.fmi2CallbackAllocateMemoryTYPE(fmpy.calloc),
            freeMemory=fmi2.fmi2CallbackFreeMemoryTYPE(fmpy.free),
        )
        self.fmu.instantiate(callbacks=self.callbacks)
        self.initialise(**initial)

    def initialise(self, stop=None, **initial):
        self.fmu.setupExperiment(startTime=5.0, stopTime=stop)
        self.fmu.enterInitializationMode()
        self.set(**initial)
        self.fmu.exitInitializationMode()
        self.time = 5.0

    def set(self, **values):
        self.fmu.setReal([self.references[name] for name in values], list(values.values()))

    def get(self, *names):
        return self.fmu.getReal([self.references[name] for name in names])

    def step(self, size=0.1):
        self.fmu.doStep(self.time, size)
        self.time += size

    def outputs(self):
        u = self.fmu.getReal([self.references["torque"], self.references["trim"]])
        return [*u, *self.fmu.getInteger([self.references["status"], self.references["check"]])]


@pytest.fixture(scope="module", params=[False, True], ids=["states", "observer"])
def exported(request, tmp_path_factory):
    folder, controller = tmp_path_factory.mktemp("fmu"), complete(request.param)
    path = controller.export_fmu(folder / "crane.fmu", name="crane")
    return controller, path, fmpy.extract(path, folder / "unzipped")


def test_it_is_valid_and_has_a_binary_for_each_system(exported):
    assert validate_fmu(str(exported[1])) == []
    with zipfile.ZipFile(exported[1]) as archive:
        files = ("linux64/crane.so", "win64/crane.dll", "darwin64/crane.dylib")
        starts = [archive.read(f"binaries/{file}")[:2] for file in files]
    assert starts == [b"\x7fE", b"MZ", b"\xca\xfe"]


def test_two_closed_loops_at_once_each_have_the_bits_that_python_gives(exported):
    controller, plant = exported[0], crane()
    names = controller.formula.interface.states.names
    loops = [[Unit(*exported[1:]), controller.start(), np.array(x)] for x in ([0.9, -0.3], [-1.2, 0.4])]
    for step in range(40):
        for loop, parts in zip(loops, (1, 4), strict=True):
            unit, run, x = loop
            y = x[: len(names)] * (np.nan if step == 7 else 1)
            u = run(y, [1.1])
            unit.set(weight=1.1, **dict(zip(names, y, strict=True)))
            before = unit.outputs()
            for _ in range(parts):  # A master may take shorter steps than the period.
                unit.step(0.1 / parts)
            assert before == unit.outputs() == [*u, run.status, controller.compiled.check(run.argument[None])[0]]
            loop[2] = plant.step(x, u, [1.1])


def test_under_the_standards_master_each_input_comes_only_one_short_step_late(exported):
    controller, readings = exported[0], np.random.default_rng(0).uniform(-0.5, 0.5, (6, 2))
    names, run = controller.formula.interface.states.names, controller.start()
    given = [dict(zip(names, y, strict=False)) for y in readings]
    unit, seen = Unit(*exported[1:], **given[0]), []
    size = float(unit.description.defaultExperiment.stepSize)
    for k in range(6 * 128):  # Get, set, step. Between the samples the readings are nonsense.
        seen.append(unit.get("torque", "trim"))
        unit.set(**given[k // 128] if k % 128 == 0 else dict.fromkeys(names, 1.9))
        unit.step(size)
    expected = np.repeat([run(y, [1.0]) for y in given], 128, axis=0)
    np.testing.assert_array_equal(seen, [expected[0], *expected[:-1]])
    assert not unit.messages


@pytest.mark.parametrize("exported", [True], indirect=True)
@pytest.mark.parametrize("parts", [1, 4])
def test_the_delayed_outputs_are_exact_under_that_master_even_at_the_period(exported, parts):
    unit, run, plant = Unit(*exported[1:], angle=0.9), exported[0].start(), crane()
    x, waiting = np.array([0.9, -0.3]), plant.idle_input
    for _ in range(20):
        for _ in range(parts):
            np.testing.assert_array_equal(unit.get("delayed torque", "delayed trim"), waiting)
            unit.set(angle=x[0])
            unit.step(0.1 / parts)
        x, waiting = plant.step(x, waiting, [1.0]), run(x[:1], [1.0])
    assert not unit.messages


def test_it_hears_the_input_that_the_plant_got_and_takes_over(exported):
    applied, names = np.random.default_rng(1).uniform(-1, 1, (8, 2)), exported[0].formula.interface.states.names
    unit, run = Unit(*exported[1:]), exported[0].start(previous_input=applied[0])
    for k in range(12):
        unit.fmu.setBoolean([unit.references["overridden"]], [k < 8])
        if k < 8:
            run.input = applied[k]
            unit.set(**{"applied torque": applied[k, 0], "applied trim": applied[k, 1]})
        unit.set(**dict.fromkeys(names, 0.02 * k))
        unit.step()
        assert unit.outputs()[:3] == [*run([0.02 * k] * len(names), [1.0]), run.status]


def test_a_preview_is_a_row_of_inputs(tmp_path):
    controller = controller_of(previewing(ahead=3))
    path = controller.export_fmu(tmp_path / "a.fmu", name="a")
    unit, rows = (
        Unit(path, fmpy.extract(path, tmp_path / "a"), "a"),
        {"path 0": [0.1, 0.2, 0.3, 0.5], "path 1": [1, 0, 1, 0]},
    )
    unit.set(**{f"{name}[+{k}]" if k else name: value for name, row in rows.items() for k, value in enumerate(row)})
    unit.step()
    assert unit.get("u", "v") == controller.start()([0.5] * 3, rows | {"load": 1}).tolist()


def test_the_period_may_be_given_in_the_masters_unit_and_a_reset_forgets_everything(exported):
    unit, seen = Unit(*exported[1:], period=360, weight=1.4), []
    for size, initial in ((360, {"weight": 1.4}), (0.1, {}), (0.1, {})):
        for _ in range(3):
            unit.set(angle=1.5)
            unit.step(size)
            seen.append(unit.outputs())
        unit.fmu.reset()
        unit.initialise(**initial)
    assert seen[:3] == seen[3:6] != seen[6:]


def test_what_is_not_the_certified_loop_is_said_through_the_importers_logger(exported):
    unit = Unit(*exported[1:], stop=5.3)
    with pytest.raises(Exception, match="status 3"):
        unit.step(0.2)
    for _ in range(3):
        unit.step()
        unit.get("torque")
    for call in (unit.step, lambda: unit.fmu.doStep(5.0, 0.1), lambda: unit.set(torque=1), lambda: unit.set(period=1)):
        with pytest.raises(Exception, match="status 3"):
            call()
    assert [words[:3] for words in unit.messages] == [
        (b"a", 3, b"logStatusError"),
        (b"a", 1, b"logStatusWarning"),
        *[(b"a", 3, b"logStatusError")] * 4,
    ]


def test_a_saved_state_takes_it_back(exported):
    unit, seen = Unit(*exported[1:]), []
    saved = unit.fmu.getFMUstate()
    for _ in range(2):
        unit.fmu.setFMUstate(saved)
        unit.time = 5.0
        for _ in range(3):
            unit.set(angle=1.5)
            unit.step()
            seen.append(unit.outputs())
    assert seen[:3] == seen[3:] != seen[:1] * 3


@pytest.mark.parametrize(("define", "prefix"), [("", "crane_"), ("-DFMI2_OVERRIDE_FUNCTION_PREFIX", "")])
def test_its_sources_compile_strictly_to_the_standards_functions(exported, define, prefix):
    command = f"gcc -std=c99 -Wall -Wextra -Werror -pedantic {define} -c sources/*.c && nm -g --defined-only *.o"
    symbols = subprocess.run(command, shell=True, cwd=exported[2], check=True, capture_output=True, text=True).stdout
    header = next(Path(fmpy.__file__).parent.rglob("fmi2Functions.h")).read_text()
    common, _, co_simulation = re.split(r"Functions for FMI2 for \S+", header)[:3]
    wanted = set(re.findall(r"fmi2FullName\((fmi2\w+)\)", common + co_simulation))
    assert len(wanted) == 34
    assert set(re.findall(r"\w*fmi2\w+", symbols)) == {prefix + function for function in wanted}
    assert all(name.startswith(("crane_", "fmi2")) for name in re.findall(r" [A-Z] (\w+)", symbols))


def test_awkward_names_stay_text_and_other_files_are_left_alone(tmp_path):
    plant = gpc.Plant(None, dt=1, states={'<a href="x">\n&': (-1, 1), "status": (-1, 1)}, inputs={"θ": (-1, 1)})
    controller = controller_of(formula_of(plant))
    path = controller.export_fmu(tmp_path / "a.fmu")
    names = [variable.name for variable in fmpy.read_model_description(path).modelVariables]
    assert names == ['<a href="x"> &', "status", "applied θ", "period", "θ", "status_", "overridden"]
    (tmp_path / "mine.fmu").write_text("mine")
    for target, message in (("mine.fmu", "not written by gpcontrol"), ("folder", r"end in \.fmu")):
        with pytest.raises(gpc.Error, match=message):
            controller.export_fmu(tmp_path / target)
