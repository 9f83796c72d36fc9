"""Stored solves, kills, workers and clusters."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from teachers import PROBLEM, QUICK, attempt, lag, teacher, wavy

import gpcontrol as gpc
from gpcontrol.certification import _claims
from gpcontrol.parallel import Workers
from gpcontrol.training.kernel import Student
from gpcontrol.trials import _store

COUNTING = """
import os, time
plain = law

def law(x):
    with open("calls", "ab") as calls:
        calls.write(b".")
    time.sleep(0.001)
    return plain(x)

mpc = gpc.Teacher(law, plant, tolerance=0.03, cache_key="v1")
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
        assert process.wait() == -signal.SIGKILL
    assert start(rough).wait() == 0
    for name in ("controller.gpc", "controller.c", "certificate.json"):
        assert (rough / "out" / name).read_bytes() == (calm / "out" / name).read_bytes()
    assert calls(rough) <= 1.05 * calls(calm)


def test_two_runs_share_a_cache_and_a_folder(tmp_path):
    processes = [start(prepare(tmp_path, PROBLEM.replace("0.03", "0.03, cache_key='v1'"))) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    saved = gpc.load(tmp_path / "out" / "controller.gpc")
    assert saved.c_files("controller")["controller.c"] == (tmp_path / "out" / "controller.c").read_text()
    assert saved.document() == gpc.distill(teacher(), cache=False, **QUICK).document()


def test_a_full_disk_is_an_error_and_the_run_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))
    with monkeypatch.context() as full:
        full.setattr(_store, "_SCHEMA", "PRAGMA max_page_count = 12;" + _store._SCHEMA)
        with pytest.raises(gpc.Error, match=r"disk is full.*run the same command again"):
            gpc.distill(teacher(cache_key="v1"), **QUICK)
    (database,) = tmp_path.glob("solves/*.sqlite")
    assert sqlite3.connect(database).execute("SELECT count(*) FROM solves").fetchone()[0] > 100
    resumed = gpc.distill(teacher(cache_key="v1"), **QUICK)
    assert resumed.document() == gpc.distill(teacher(), cache=False, **QUICK).document()


def test_confidence_spent_on_another_controller_stays_spent(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))
    subject = teacher(tolerance=None)
    first, second, again = (attempt(subject, training_solves=solves).certificate for solves in (300, 400, 300))
    assert (first.attempt, second.attempt) == (1, 2)
    assert again == first
    assert second.claims[0].confidence > first.claims[0].confidence


def test_a_changed_problem_reuses_no_solve():
    def law(corner):
        return teacher(lambda x: corner if min(x) > 0.8 else wavy(x))

    pools = [attempt(law(corner), max_solves=1500).evidence.pool for corner in (-0.9, -0.8)]
    assert [set(pool.inputs[pool.arguments.min(axis=1) > 0.8, 0]) for pool in pools] == [{-0.9}, {-0.8}]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPCONTROL_CACHE", str(tmp_path))


class Server:
    """A law that counts its calls, and fails at those for which `down(x)` holds."""

    def __init__(self):
        self.calls, self.down = 0, lambda x: False

    def __call__(self, x):
        self.calls += 1
        if self.down(x):
            raise ConnectionError("no answer")
        return -0.5 * x[1]


def test_answers_are_reused_under_the_same_key_and_never_without_one(cache):
    def calls(key):
        server = Server()
        subject = teacher(server, cache_key=key)
        subject.steady_state(np.empty((1, 0)))
        server.calls = 0
        gpc.distill(subject, **QUICK)
        return server.calls

    whole = calls(None)
    assert whole > 500
    assert [calls(key) for key in (None, "v1", "v1", "v2", None)] == [whole, whole, 0, whole, whole]


@pytest.mark.parametrize("key", [None, "v1"])
def test_solves_that_failed_are_tried_again_and_their_attempt_stays_spent(cache, key, monkeypatch):
    server, test = Server(), _claims.run

    def during_an_outage(*arguments):
        server.down = lambda x: True
        return test(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(_claims, "run", during_an_outage)
        with pytest.raises(gpc.CertificationError, match="no answer"):
            gpc.distill(teacher(server, cache_key=key), **QUICK)
    server.down = lambda x: False
    certificate = gpc.distill(teacher(server, cache_key=key), **QUICK).certificate
    assert (certificate.failed_solves, certificate.attempt) == (0, 2)


@pytest.mark.parametrize("key", [None, "v1"])
@pytest.mark.parametrize("change", [{"max_solves": 720}, {"steps": 31}])
def test_another_test_of_the_same_controller_is_another_attempt_on_other_starts(cache, key, change):
    subject, options = teacher(Server(), cache_key=key), {"steps": 30}
    first, second, again = (gpc.distill(subject, **QUICK | options | more) for more in (change, {}, change))
    assert first.formula.digest == second.formula.digest
    assert (first.certificate.attempt, second.certificate.attempt) == (1, 2)
    assert not np.isin(first.evidence.results.starts, second.evidence.results.starts).any()
    assert again.certificate == first.certificate


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("hang", ["sleeps", "spins", "hides"])
def test_a_time_out_holds_in_this_process_for_a_law_that_cannot_be_pickled(hang):
    lock, hung = threading.Lock(), []

    def law(x):
        with lock:
            if x[0] > 0.9 and not hung:
                hung.append(x)
                with contextlib.suppress(*[BaseException] * (hang == "hides")):
                    time.sleep(20 * (hang != "spins"))
                    sum(1 for _ in range(10**8))
                hung.append("too late")
                return 0.9
        return -0.5 * x[1]

    handler = signal.getsignal(signal.SIGALRM)
    controller = gpc.distill(teacher(law), cache=False, solve_timeout=0.2, **QUICK)
    pool = controller.evidence.pool
    assert len(hung) == 1 + (hang == "hides")
    assert pool.inputs[(pool.arguments == hung[0]).all(axis=1)].tolist() == [[-0.5 * hung[0][1]]]
    assert signal.getsignal(signal.SIGALRM) == handler


@pytest.mark.parametrize("where", ["main thread", "another thread"])
def test_a_task_that_always_hangs_is_lost_with_one_worker(where):
    def run():
        with Workers(workers=1) as workers:
            return list(workers.map(time.sleep, [60], timeout=0.05, lost=lambda task: "lost"))

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        assert (run() if where == "main thread" else thread.submit(run).result()) == [(0, "lost")]


def test_a_safe_job_runs_here_until_the_workers_are_ready_and_each_later_job_reaches_them():
    with Workers(workers=2) as workers:
        assert dict(workers.map(lambda _: os.getpid(), [0], safe=True)) == {0: os.getpid()}
        for factor in range(6):  # More jobs than a worker keeps.
            found = dict(workers.map(lambda task, factor=factor: (factor * task, os.getpid()), range(9)))
            assert [found[task][0] for task in range(9)] == [factor * task for task in range(9)]
            assert os.getpid() not in {process for _, process in found.values()}


def test_workers_begin_while_this_process_does_other_work(tmp_path):
    begun, seen = tmp_path / "begun", []

    def wait_for_a_worker():
        deadline = time.monotonic() + 60
        while not begun.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        seen.append(begun.exists())

    with Workers(workers=2) as workers:
        assert len(list(workers.map(lambda _: begun.touch(), range(9), meanwhile=wait_for_a_worker))) == 9
    assert seen == [True]


@pytest.mark.parametrize("threads", [False, True])
def test_tasks_that_may_run_in_this_process_wait_for_its_other_work(tmp_path, threads):
    done = tmp_path / "done"

    def other_work():
        time.sleep(0.1)
        done.touch(exist_ok=False)

    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        workers = Workers(executor=executor) if threads else Workers(workers=1)
        assert dict(workers.map(lambda _: done.exists(), range(2), meanwhile=other_work)) == {0: True, 1: True}


def test_an_error_in_the_other_work_does_not_wait_for_the_workers():
    with Workers(workers=2) as workers, pytest.raises(ZeroDivisionError):
        list(workers.map(time.sleep, [10**6], meanwhile=lambda: 1 / 0))


def test_the_time_that_workers_take_to_start_is_no_hang():
    class SlowToLoad:
        def __reduce__(self):
            return eval, ("__import__('time').sleep(5) or abs",)

    with Workers(workers=2) as workers:
        assert dict(workers.map(SlowToLoad(), [-1, -2], timeout=0.9)) == {0: 1, 1: 2}


def portable(trap=None, fault=None):
    """A teacher that travels by value. The first worker to see x > 0.9 signs the trap, and meets the fault."""

    def law(x):
        if trap and x[0] > 0.9 and x[1] > 0.8 and not trap.exists():
            trap.write_text(str(os.getpid()))
            try:
                fault()
            finally:
                trap.write_text("survived")
        return np.clip(-0.8 * np.sin(2 * x[0]) - 0.7 * x[1] * (1 + x[0] ** 2), -0.9, 0.9)

    return gpc.Teacher(law, lag(), tolerance=0.03)


def assert_a_worker_died(trap):
    assert trap.read_text() not in ("survived", str(os.getpid()))
    if os.name == "posix":
        with pytest.raises(ProcessLookupError):
            os.kill(int(trap.read_text()), 0)


@pytest.fixture(scope="module")
def reference():
    return gpc.distill(portable(), cache=False, **QUICK).document()


def elsewhere(subject, **options):
    return gpc.distill(subject, cache=False, **QUICK | {"workers": 2} | options).document()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")  # Python 3.12, on a fork.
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
    assert_a_worker_died(tmp_path / "sprung")


def test_a_standard_pool_that_breaks_is_replaced(reference, tmp_path):
    with concurrent.futures.ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as executor:
        assert elsewhere(portable(tmp_path / "sprung", lambda: os._exit(1)), executor=executor) == reference
        with pytest.raises(concurrent.futures.BrokenExecutor):
            executor.submit(int)
    assert_a_worker_died(tmp_path / "sprung")


def test_dask_gives_the_same_results_when_a_worker_is_killed_midway(reference, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        subject = portable(tmp_path / "sprung", lambda: os.kill(os.getpid(), signal.SIGKILL))
        assert elsewhere(subject, executor=client.get_executor()) == reference
        assert_a_worker_died(tmp_path / "sprung")

        # The command, on a problem that imports a module which the workers cannot find.
        (tmp_path / "rules.py").write_text(PROBLEM)
        (tmp_path / "problem.py").write_text("from rules import mpc, options")
        command = [sys.executable, "-m", "gpcontrol", "distill", "problem.py", "--scheduler", cluster.scheduler_address]
        subprocess.run([*command, "-o", "out"], cwd=tmp_path, check=True)
        assert (tmp_path / "out" / "controller.gpc").read_text() == reference


@pytest.mark.parametrize("kernel", [None, gpc.kernels.Matern(lengthscale=0.5)])
def test_a_finished_fit_is_not_repeated(kernel, monkeypatch):
    first = attempt(teacher(cache_key="fitted once"), kernel=kernel)
    monkeypatch.setattr(Student, "trained", None)
    assert attempt(teacher(cache_key="fitted once"), kernel=kernel).document() == first.document()
