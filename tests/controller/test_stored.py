"""Files that a release wrote keep their bits and their format, and no number in a file can ask for unbounded memory."""

import json
import shutil
import tracemalloc
from pathlib import Path

import cortex_m4
import numpy as np
import pytest
from formulas import complete, controller_of, previewing

import gpcontrol as gpc
from gpcontrol import storage


@pytest.mark.parametrize("name", ["deep", "kernels", "nonconvex"])
def test_each_kind_of_arithmetic_of_format_2_keeps_its_bits_and_its_format(name):
    """Sums in several passes, every kernel that a user may give, and the whole search for an input."""
    path = Path(__file__).with_name(f"format-2-{name}.gpc")
    stored = gpc.load(path)
    assert stored.compiled.reproduces(stored.vectors)
    before, after = json.loads(path.read_text()), json.loads(stored.document())
    assert (after["version"], after["content"]["formula"]) == (2, before["content"]["formula"])


@pytest.mark.parametrize("name", ["kernels", "preview", "gain-table", "covariance", "guard", "implicit"])
def test_each_kind_of_arithmetic_of_format_3_keeps_its_bits(name):
    """Points, a preview with constraints, both gains for ten states, a tiny observer's guard, and Radau beside a GP."""
    path = Path(__file__).with_name(f"format-3-{name}.gpc")
    stored = gpc.load(path)
    assert stored.compiled.reproduces(stored.vectors)
    assert stored.compiled.check.reproduces(stored.vectors["checks"])
    assert name != "guard" or stored.compiled.guard.reproduces(stored.vectors["guards"])
    before, after = json.loads(path.read_text()), json.loads(stored.document())
    assert (after["version"], after["content"]["formula"]) == (3, before["content"]["formula"])


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="qemu-system-arm is not installed")
@pytest.mark.parametrize("name", ["gain-table", "covariance", "implicit"])
def test_a_cortex_m4_gives_the_stored_bits_of_an_observer(name, tmp_path):
    stored = gpc.load(Path(__file__).with_name(f"format-3-{name}.gpc"))
    known = stored.vectors["updates"]
    board = cortex_m4.run(stored, np.array(known["given"]), tmp_path, "update")
    assert (board.selftest, board.inputs.tolist()) == (0, known["inputs"])


def counts(part, place=()):
    """Where the whole numbers of a file stand. Of a list, the first two and the last are enough."""
    if type(part) is int:
        yield place
    elif isinstance(part, dict | list):
        for key in part if isinstance(part, dict) else sorted({0, 1, len(part) - 1} & set(range(len(part)))):
            yield from counts(part[key], (*place, key))


@pytest.mark.parametrize(
    "make",
    [
        lambda: complete(True),
        lambda: controller_of(previewing()),
        lambda: gpc.load(Path(__file__).with_name("format-2-ridges.gpc")),
    ],
)
def test_no_count_in_a_file_fills_the_memory(make, tmp_path):
    text, path, refused = make().document(), tmp_path / "edited.gpc", 0
    for *parents, last in counts(json.loads(text)["content"]["formula"]):
        document = json.loads(text)
        holder = document["content"]["formula"]
        for key in parents:
            holder = holder[key]
        holder[last] = 10**7
        path.write_text(storage.document_text("controller", document["version"], document["content"]))
        tracemalloc.start()
        try:
            gpc.load(path)
        except gpc.Error:
            refused += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 20e6, (*parents, last)
    assert refused > 5


def test_a_preview_is_counted_before_its_entries_are_named(tmp_path):
    content = json.loads(controller_of(previewing()).document())["content"]
    content["formula"]["signature"]["ahead"] = 10_000
    storage.write_document(tmp_path / "edited.gpc", "controller", 3, content)
    with pytest.raises(gpc.Error, match="longer than its argument"):
        gpc.load(tmp_path / "edited.gpc")
