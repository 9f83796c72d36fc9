"""Stored solves, kills, workers and clusters."""

import concurrent.futures
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest
from teachers import PROBLEM, QUICK, attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol.distillation import _store
from gpcontrol.mpc._identity import identity

COUNTING = """
import os, time
plain = law

def law(x):
    with open("calls", "ab") as calls:
        calls.write(b".")
    time.sleep(0.001)
    return plain(x)

mpc = gpc.Teacher(law, plant, tolerance=0.03)
options = {"risk": 0.002, "confidence": 0.99, "workers": 2}
"""


def start(folder, output="out"):
    command = [sys.executable, "-m", "gpcontrol", "distill", "problem.py", "-o", output]
    environment = os.environ | {"GPCONTROL_CACHE": str(folder / "cache")}
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)


def prepare(folder, source):
    folder.mkdir(exist_ok=True)
    (folder / "problem.py").write_text(source)
    (folder / "calls").touch()
    return folder


def calls(folder):
    return (folder / "calls").stat().st_size


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_run_killed_ten_times_ends_as_an_undisturbed_one(tmp_path):
    calm, rough = (prepare(tmp_path / name, PROBLEM + COUNTING) for name in ("calm", "rough"))
    assert start(calm).wait() == 0
    moments = np.sort(np.random.default_rng(0).uniform(0.02, 0.9, 10)) * calls(calm)
    for moment in moments:
        process = start(rough)
        while calls(rough) < moment:
            assert process.poll() is None
            time.sleep(0.003)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert start(rough).wait() == 0
    for name in ("controller.gpc", "controller.c", "certificate.json"):
        assert (rough / "out" / name).read_bytes() == (calm / "out" / name).read_bytes()
    assert calls(rough) <= 1.05 * calls(calm)


def test_two_runs_share_a_cache_and_a_folder(tmp_path):
    processes = [start(prepare(tmp_path, PROBLEM)) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    saved = gpc.load(tmp_path / "out" / "controller.gpc")
    assert saved.c_files("controller")["controller.c"] == (tmp_path / "out" / "controller.c").read_text()
    assert saved.document() == gpc.distill(teacher(), cache=False, **QUICK).document()


def test_a_full_disk_is_an_error_and_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))
    with monkeypatch.context() as full:
        full.setattr(_store, "_SCHEMA", "PRAGMA max_page_count = 12;" + _store._SCHEMA)
        with pytest.raises(gpc.Error, match=r"disk is full.*run the same command again"):
            gpc.distill(teacher(), **QUICK)
    (database,) = tmp_path.glob("solves/*.sqlite")
    assert sqlite3.connect(database).execute("SELECT count(*) FROM solves").fetchone()[0] > 100
    assert gpc.distill(teacher(), **QUICK).document() == gpc.distill(teacher(), cache=False, **QUICK).document()


def test_confidence_spent_on_another_controller_stays_spent(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))
    subject = teacher(tolerance=None)
    first, second, again = (attempt(subject, training_solves=solves).certificate for solves in (300, 400, 300))
    assert (first.attempt, second.attempt) == (1, 2)
    assert again == first
    assert second.claims[0].confidence > first.claims[0].confidence


def test_a_changed_problem_reuses_no_solve():
    def law(corner):
        return teacher(lambda x: corner if min(x) > 0.9 else wavy(x))

    pools = [attempt(law(corner), max_solves=1500).evidence.pool for corner in (-0.9, -0.8)]
    assert [set(pool.inputs[pool.arguments.min(axis=1) > 0.9, 0]) for pool in pools] == [{-0.9}, {-0.8}]


def test_identity_follows_code_globals_modules_and_objects(tmp_path, monkeypatch):
    def define(source):
        names = {"__name__": "problem"}
        exec(source, names)
        return identity(names["law"])

    source = "import numpy as np\nG = np.ones(2)\nclass K:\n  def f(self, x): return G @ x + 1"
    source += "\nk = K()\nlaw = lambda x: k.f(x)"
    variants = [source, source.replace("+ 1", "+ 2"), source.replace("ones", "zeros"), source + "\nk.a = 1"]
    assert len({define(variant) for variant in variants}) == 4
    assert define(source) == define(source + "\nunused = 3")
    monkeypatch.syspath_prepend(tmp_path)
    seen = set()
    for gain in ("1", "22"):
        (tmp_path / "gains.py").write_text(f"GAIN = {gain}")
        sys.modules.pop("gains", None)
        seen.add(define("def law(x):\n  import gains\n  return gains.GAIN"))
    assert len(seen) == 2


def portable(trap=None, spring=None):
    """A teacher that travels by value. The first worker to see the corner x > 0.9 springs the trap."""

    def law(x):
        if trap and x[0] > 0.9 and x[1] > 0.8 and not trap.exists():
            trap.touch()
            spring()
        return np.clip(-0.8 * np.sin(2 * x[0]) - 0.7 * x[1] * (1 + x[0] ** 2), -0.9, 0.9)

    return gpc.Teacher(law, lag(), tolerance=0.03)


@pytest.fixture(scope="module")
def reference():
    return gpc.distill(portable(), cache=False, **QUICK).document()


def elsewhere(subject, **options):
    return gpc.distill(subject, cache=False, **QUICK | {"workers": 2} | options).document()


@pytest.mark.parametrize("method", ["loky", "thread", "spawn", "fork"])
def test_any_executor_gives_the_same_controller(reference, method):
    if method == "loky":
        assert elsewhere(portable()) == reference
        return
    if method == "thread":
        executor = concurrent.futures.ThreadPoolExecutor(2)
    else:
        executor = concurrent.futures.ProcessPoolExecutor(2, mp_context=multiprocessing.get_context(method))
    with executor:
        assert elsewhere(portable(), executor=executor) == reference


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_a_worker_that_dies_or_hangs_costs_a_retry(reference, tmp_path, fault):
    spring = {"dies": lambda: os._exit(1), "hangs": lambda: time.sleep(600)}[fault]
    assert elsewhere(portable(tmp_path / "sprung", spring), solve_timeout=5) == reference
    assert (tmp_path / "sprung").exists()


def test_a_standard_pool_that_breaks_is_replaced(reference, tmp_path):
    with concurrent.futures.ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as executor:
        assert elsewhere(portable(tmp_path / "sprung", lambda: os._exit(1)), executor=executor) == reference


def test_dask_gives_the_same_results_when_a_worker_is_killed_midway(reference, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        subject = portable(tmp_path / "sprung", lambda: os.kill(os.getpid(), signal.SIGKILL))
        assert elsewhere(subject, executor=client.get_executor()) == reference
        assert (tmp_path / "sprung").exists()

        # The command, on a problem that imports a module which the workers cannot find.
        (tmp_path / "rules.py").write_text(PROBLEM)
        (tmp_path / "problem.py").write_text("from rules import mpc, options")
        command = [sys.executable, "-m", "gpcontrol", "distill", "problem.py", "--scheduler", cluster.scheduler_address]
        subprocess.run([*command, "-o", "out"], cwd=tmp_path, check=True)
        assert (tmp_path / "out" / "controller.gpc").read_text() == reference
