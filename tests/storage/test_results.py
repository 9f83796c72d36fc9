"""The rule on what a result may replace, and reading what was saved."""

import copy
import json
import shutil
from pathlib import Path

import pytest

import gpcontrol as gpc
from gpcontrol import storage

TESTS = Path(__file__).parents[1]
CONTROLLER = TESTS / "distillation" / "format-1-default.gpc"
GIVEN_KERNEL = TESTS / "distillation" / "format-1-given-kernel.gpc"
MODEL = TESTS / "identification" / "model-1.gpc"


def publish(folder, text, *, owner="pump", passed=True):
    storage.publish(folder, {"a.c": text, "b.csv": text}, owner=owner, passed=passed)


def texts(folder):
    return [path.read_text() for path in sorted(folder.glob("[!.]*"))]


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("second", [True, False])
@pytest.mark.parametrize("owner", ["pump", "fan"])
def test_a_result_gives_way_only_to_its_owner_and_never_to_a_worse_one(tmp_path, first, second, owner):
    publish(tmp_path, "old", passed=first)
    if owner == "pump" and second >= first:
        publish(tmp_path, "new", owner=owner, passed=second)
        assert texts(tmp_path) == ["new", "new"]
    else:
        with pytest.raises(gpc.Error, match="belongs to pump" if owner == "fan" else "is certified"):
            publish(tmp_path, "new", owner=owner, passed=second)
        assert texts(tmp_path) == ["old", "old"]


def test_exported_c_that_was_edited_is_kept_though_its_comment_says_generated(tmp_path):
    source = gpc.load(CONTROLLER).export_c(tmp_path)[0]
    edited = source.read_bytes() + b"/* tuned on the rig */"
    source.write_bytes(edited)
    with pytest.raises(gpc.Error, match=r"controller\.c was changed"):
        gpc.load(GIVEN_KERNEL).export_c(tmp_path)
    assert source.read_bytes() == edited


def test_marks_survive_a_move_and_a_change_of_line_endings(tmp_path):
    publish(tmp_path / "here", "old\n")
    folder = (tmp_path / "here").rename(tmp_path / "there")
    (folder / "a.c").write_bytes(b"old\r\n")
    publish(folder, "new")
    assert texts(folder) == ["new", "new"]


@pytest.mark.parametrize("manifest", ["", "[1]", '{"a.c": 1}', "<<<<<<< HEAD"])
def test_without_marks_only_the_same_bytes_may_be_written(tmp_path, manifest):
    publish(tmp_path, "old")
    (tmp_path / ".gpcontrol.json").write_text(manifest)
    with pytest.raises(gpc.Error, match="no valid mark"):
        publish(tmp_path, "new")
    publish(tmp_path, "old")
    publish(tmp_path, "new")
    assert texts(tmp_path) == ["new", "new"]


def test_a_run_that_was_killed_between_two_files_can_be_repeated(tmp_path):
    publish(tmp_path, "old")
    publish(tmp_path, "new")
    (tmp_path / "b.csv").write_text("old")
    publish(tmp_path, "newer")
    assert texts(tmp_path) == ["newer", "newer"]


def test_a_file_that_another_program_holds_leaves_the_whole_earlier_set(tmp_path, monkeypatch):
    publish(tmp_path, "old")
    before, replace = {path: path.read_bytes() for path in tmp_path.iterdir()}, Path.replace

    def as_on_windows(draft, path):
        if path.name == "b.csv":
            raise PermissionError(13, "Access is denied")
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    with pytest.raises(gpc.Error, match=r"b\.csv.*Close any program"):
        publish(tmp_path, "new")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_saved_file_is_its_own_mark(tmp_path):
    controller, passed = gpc.load(CONTROLLER), gpc.load(MODEL).replace(trust="passed")
    shutil.copy(GIVEN_KERNEL, tmp_path / "c.gpc")
    controller.save(tmp_path / "c.gpc")
    passed.save(tmp_path / "m.gpc")
    (tmp_path / "notes.gpc").write_text("notes")
    before = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert before.keys() == {"c.gpc", "m.gpc", "notes.gpc"}
    assert before["c.gpc"] == controller.document()
    for result, name, cause in [
        (passed, "c.gpc", "belongs to a saved controller"),
        (controller, "m.gpc", "belongs to a saved model"),
        (passed.replace(trust="failed"), "m.gpc", "passed its backtest"),
        (passed, "notes.gpc", "not written by gpcontrol"),
        (controller, "notes.gpc", "not written by gpcontrol"),
    ]:
        with pytest.raises(gpc.Error, match=cause):
            result.save(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_reader_gets_any_version_up_to_its_own(tmp_path):
    path = tmp_path / "a.gpc"
    for version in (1, 2):
        path.write_text(storage.document_text("thing", version, {"a": 1}))
        with storage.reading(path, "thing", 2) as found:
            assert found == ({"a": 1}, version)
    for version, cause in [(3, "newer format 3"), (0, "version as 0"), ("1", "version as '1'"), (True, "as True")]:
        path.write_text(storage.document_text("thing", version, {"a": 1}))
        with pytest.raises(gpc.Error, match=cause) as caught, storage.reading(path, "thing", 2):
            pass
        assert "altered" not in str(caught.value)


def edited(path, place, change):
    """The text of a saved file with a right checksum, after `change` to the value at the keys `place`."""
    document = json.loads(path.read_text(encoding="utf-8"))
    *parents, last = [int(key) if key.isdigit() else key for key in place.split()]
    holder = document["content"]
    for key in parents:
        holder = holder[key]
    holder[last] = change(copy.deepcopy(holder[last]))
    return json.dumps(document | {"sha256": storage.digest(document["content"])})


def shorter(values):
    return values[:-1]


def doubled(values):
    return values * 2


@pytest.mark.parametrize(
    ("path", "place", "change"),
    [
        (CONTROLLER, "formula precision", lambda _: "float16"),
        (CONTROLLER, "formula box", shorter),
        (CONTROLLER, "formula frame", shorter),
        (CONTROLLER, "formula rest", doubled),
        (CONTROLLER, "formula surfaces", doubled),
        (CONTROLLER, "formula signature states", shorter),
        (CONTROLLER, "formula surfaces 0", lambda surface: surface | {"affine": surface["affine"] * 2, "weights": []}),
        (CONTROLLER, "formula surfaces 0 weights 0", lambda _: 1e300),
        (CONTROLLER, "formula surfaces 0 weights 0", lambda _: None),
        (CONTROLLER, "formula surfaces 0 weights 0", lambda _: float("nan")),
        (GIVEN_KERNEL, "formula surfaces 0 moves", lambda _: [-1, 1]),
        (GIVEN_KERNEL, "formula surfaces 0 kernel 0 0 on", lambda _: [7, 8]),
        (CONTROLLER, "certificate start", lambda _: 3),
        (CONTROLLER, "certificate certified", lambda _: "no"),
        (CONTROLLER, "certificate claims 0 name", lambda _: "other"),
        (CONTROLLER, "vectors inputs", shorter),
        (MODEL, "plant function inputs", lambda _: "text"),
        (MODEL, "fit hidden 0", lambda _: 99),
        (MODEL, "fit mean 0", lambda _: None),
        (MODEL, "fit inducing", lambda rows: [row * 2 for row in rows]),
        (MODEL, "fit visited", lambda rows: [row[:-1] for row in rows]),
        (MODEL, "model data", lambda _: {"points": [[0.0]], "values": [[0.0]]}),
        (MODEL, "backtest replays 0 upper", shorter),
        (MODEL, "plant function outputs 0", doubled),
        (MODEL, "plant constraints inputs 0", lambda _: 99),
        (MODEL, "plant rate_limits", doubled),
    ],
)
def test_an_edit_with_a_right_checksum_is_refused_on_loading(tmp_path, path, place, change):
    (tmp_path / "a.gpc").write_text(edited(path, place, change))
    with pytest.raises(gpc.Error, match=r"a\.gpc was altered: it is not a complete"):
        gpc.load(tmp_path / "a.gpc")


def test_names_that_differ_in_letter_case_alone_cannot_share_a_folder(tmp_path):
    storage.publish(tmp_path, {"valve.c": "1"}, owner="valve", passed=True)
    with pytest.raises(gpc.Error, match="letter case"):
        storage.check_folder(tmp_path, ["VALVE.c"], owner="VALVE")
    with pytest.raises(gpc.Error, match="letter case"):
        storage.publish(tmp_path, {"VALVE.h": "2", "VALVE.c": "2"}, owner="VALVE", passed=True)
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["valve.c"]


@pytest.mark.parametrize("function", ["function", "constraints"])
def test_a_size_in_a_file_is_checked_before_it_is_used(tmp_path, function):
    (tmp_path / "a.gpc").write_text(edited(MODEL, f"plant {function} inputs 0", lambda _: 10**15))
    with pytest.raises(gpc.Error, match="do not fit the signals"):
        gpc.load(tmp_path / "a.gpc")
