"""The FMU, as FMPy sees it."""

import subprocess
import zipfile

import numpy as np
import pytest
from formulas import complete, controller_of, crane, formula_of

import gpcontrol as gpc

fmpy = pytest.importorskip("fmpy")
from fmpy.fmi2 import FMU2Slave  # noqa: E402
from fmpy.validation import validate_fmu  # noqa: E402


class Unit:
    def __init__(self, path, folder):
        description = fmpy.read_model_description(path)
        self.references = {variable.name: variable.valueReference for variable in description.modelVariables}
        self.fmu = FMU2Slave(guid=description.guid, unzipDirectory=folder, modelIdentifier="crane")
        self.fmu.instantiate()
        self.fmu.setupExperiment(startTime=5.0)
        self.fmu.enterInitializationMode()
        self.fmu.exitInitializationMode()
        self.time = 5.0

    def set(self, **values):
        self.fmu.setReal([self.references[name] for name in values], list(values.values()))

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


def test_its_sources_compile_strictly(exported):
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic -fsyntax-only"
    subprocess.run(f"gcc {flags} sources/*.c", shell=True, cwd=exported[2], check=True)


def test_awkward_names_stay_text_and_other_files_are_left_alone(tmp_path):
    plant = gpc.Plant(None, dt=1, states={'<a href="x">\n&': (-1, 1), "status": (-1, 1)}, inputs={"θ": (-1, 1)})
    controller = controller_of(formula_of(plant))
    path = controller.export_fmu(tmp_path / "a.fmu")
    names = [variable.name for variable in fmpy.read_model_description(path).modelVariables]
    assert names == ['<a href="x"> &', "status", "θ", "status_"]
    (tmp_path / "mine.fmu").write_text("mine")
    for target, message in (("mine.fmu", "not written by gpcontrol"), ("folder", r"end in \.fmu")):
        with pytest.raises(gpc.Error, match=message):
            controller.export_fmu(tmp_path / target)
