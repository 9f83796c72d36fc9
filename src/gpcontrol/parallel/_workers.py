"""One job, many tasks, any executor."""

import atexit
import concurrent.futures as futures
import gc
import hashlib
import importlib
import io
import os
import pickle
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, Self, TypeVar

from gpcontrol import arrays
from gpcontrol.errors import Error
from gpcontrol.parallel import _alarm

Task = TypeVar("Task")
Result = TypeVar("Result")

TRIES = 3
MAX_WORKERS = 1024
_JOBS_KEPT = 4
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_worker = threading.local()


class Workers:
    """Where tasks run: `workers` local processes (all cores by default), or the user's `executor`.

    `workers=1` runs tasks in this process. There a time-out interrupts a task as Ctrl-C would; where Python has no
    alarm (on Windows, or off the main thread), it takes one worker process. With an executor, `workers` says how many
    tasks it runs at once. The executor stays the user's to shut down.
    """

    def __init__(self, *, workers: int | None = None, executor: futures.Executor | None = None) -> None:
        if executor is not None and not isinstance(executor, futures.Executor):
            raise Error(
                "executor must be a concurrent.futures.Executor. For a Dask client, pass client.get_executor()."
            )
        self.count = _capacity(executor) if workers is None else arrays.count("workers", workers, most=MAX_WORKERS)
        self._given = executor
        self._own: Any = None
        self._job: Any = None
        self._payload = self._key = b""
        self._starting: list[futures.Future[bool]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def is_local(self) -> bool:
        """Whether the work is this machine's, so that threads may stand in for the processes."""
        return self._given is None

    @property
    def in_process(self) -> bool:
        return self._given is None and self.count == 1

    def warm_up(self, module: str) -> None:
        """Start the local workers and have them import a `module`, while this process gets their first job ready."""
        if self.is_local and not self.in_process and self._own is None:
            for _ in range(self.count):
                self._pool().submit(_import, module)

    def map(
        self,
        job: Callable[[Task], Result],
        tasks: Sequence[Task],
        *,
        timeout: float | None = None,
        lost: Callable[[Task], Result] | None = None,
        safe: bool = False,
        meanwhile: Callable[[], object] | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """Yield `(index, job(tasks[index]))` as each task finishes. An exception from the job is raised here.

        The job is pickled once, so it must not change. Each worker keeps it, with whatever it has built.
        A task whose worker dies, or that has no answer `timeout` seconds after its turn came, is tried again with twice
        the time. After `TRIES` such losses its result is `lost(task)`, or else an `Error` is raised.
        A job that is `safe` is known neither to hang nor to crash, so this process runs it while our workers start.
        This process calls `meanwhile` once, before it takes any result. Our own workers have their first tasks by then.
        Another executor gets none until it returns, since that may run them on threads of this process.
        """
        lost = lost or _give_up
        if meanwhile and (self.in_process or not self.is_local or not tasks):
            meanwhile()
            meanwhile = None
        if self.in_process and (timeout is None or _alarm.available()):
            for index, task in enumerate(tasks):
                yield index, job(task) if timeout is None else _timed(job, task, timeout, lost)
            return
        if job is not self._job:
            self._job, self._payload = job, _pickled(job)
            self._key = hashlib.sha256(self._payload).digest()
        key, payload, unknown = self._key, self._payload, set[int]()
        waiting = deque(range(len(tasks)))
        running: dict[futures.Future[Any], int] = {}
        began: dict[int, float] = {}
        losses: Counter[int] = Counter()
        if safe and self.is_local and waiting and not meanwhile:
            with suppress(futures.BrokenExecutor):  # The first task that is sent deals with that.
                self._ready_pool()
            while waiting and not all(future.done() for future in self._starting):
                index = waiting.popleft()
                yield index, job(tasks[index])
        try:
            while waiting or running:
                # A task that was lost runs alone, so that one that kills its pool cannot use up its neighbours' tries.
                while waiting and len(running) < 2 * self.count:
                    if running and any(losses[index] for index in (waiting[0], *running.values())):
                        break
                    index = waiting.popleft()
                    # A large job takes longer to send than a task to run, so our workers get it only if they lack it.
                    sent = payload if index in unknown or not self.is_local else None
                    running[self._submit(key, sent, tasks[index])] = index
                if meanwhile:
                    meanwhile()
                    meanwhile = None
                if all(future.done() for future in self._starting):  # A worker that is starting up does not hang.
                    for index in list(running.values())[: self.count]:
                        began.setdefault(index, time.monotonic())
                done, _ = futures.wait(running, 1.0 if timeout else None, futures.FIRST_COMPLETED)
                failed = []
                for future in done:
                    index = running.pop(future)
                    if future.cancelled() or future.exception() is not None:
                        failed.append(index)
                        continue
                    succeeded, result = future.result()
                    if succeeded is None:
                        unknown.add(index)
                        began.pop(index, None)
                        waiting.appendleft(index)
                    elif succeeded:
                        yield index, result
                    else:
                        raise result
                for future, index in list(running.items()):
                    waited = time.monotonic() - began.get(index, float("inf"))
                    if timeout and not future.done() and waited > timeout * 2 ** losses[index]:
                        self._abandon([future])
                        failed.append(running.pop(future))
                if failed and self._given is None:
                    self._stop()
                    waiting.extendleft(running.values())
                    running.clear()
                    began.clear()
                for index in failed:
                    began.pop(index, None)
                    losses[index] += 1
                    if losses[index] < TRIES:
                        waiting.appendleft(index)
                    else:
                        yield index, lost(tasks[index])
        finally:
            self._abandon(list(running))

    def _abandon(self, unfinished: list[futures.Future[Any]]) -> None:
        """Our own workers are killed. Another executor's can only be told that the result is not wanted."""
        if self._given is not None:
            for future in unfinished:
                future.cancel()
        elif unfinished:
            self._stop()

    def _submit(self, key: bytes, payload: bytes | None, task: Any) -> futures.Future[Any]:
        if self._given is None:
            try:
                return self._ready_pool().submit(_run, key, payload, task)
            except futures.BrokenExecutor:
                self._stop()
                return self._ready_pool().submit(_run, key, payload, task)
        try:
            # Dask would merge equal calls, and so answer a retry with the hung task: the token sets each call apart.
            return self._given.submit(_run, key, payload, task, os.urandom(8))
        except RuntimeError as error:
            # A standard process pool is broken for good once a worker dies. Local workers take over.
            if not isinstance(error, futures.BrokenExecutor):
                raise Error(f"The executor takes no tasks: {error}.") from error
            self._given = None
            self.count = max(2, min(self.count, _capacity(None)))
            return self._submit(key, payload, task)

    def _pool(self) -> Any:
        if self._own is None:
            import loky

            self._own = loky.ProcessPoolExecutor(
                self.count, env=_ONE_THREAD, initializer=_follow_parent, initargs=(os.getpid(),)
            )
            self._starting = []
        return self._own

    def _ready_pool(self) -> Any:
        """The pool, once its workers have been told to load the job."""
        pool = self._pool()
        self._starting = self._starting or [pool.submit(_load, self._key, self._payload) for _ in range(self.count)]
        return pool

    def _stop(self) -> None:
        if self._own is not None:
            self._own.shutdown(wait=True, kill_workers=True)
            self._own = None


def _timed(job: Callable[[Task], Result], task: Task, timeout: float, lost: Callable[[Task], Result]) -> Result:
    """A task in this process, with the tries and the time that a worker would get."""
    for losses in range(TRIES):
        with suppress(_alarm.Expired), _alarm.after(timeout * 2**losses):
            return job(task)
    return lost(task)


def _give_up(task: Any) -> NoReturn:
    raise Error(f"A task killed or hung its worker {TRIES} times. Try workers=1 to see why.")


@contextmanager
def connect(address: str | None) -> Iterator[futures.Executor | None]:
    """The executor of the Dask scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise Error('A scheduler needs Dask: install gpcontrol with its extra, pip install ".[dask]".') from error
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"No Dask scheduler answers at {address!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError as error:
            raise Error(f"The Dask scheduler at {address!r} has no workers. Start some with `dask worker`.") from error
        yield client.get_executor()


def _capacity(executor: futures.Executor | None) -> int:
    """How many tasks run at once. The Executor interface has no way to ask, so this knows the common kinds."""
    import loky

    client = getattr(executor, "_client", None)
    if client is not None:
        return max(1, sum(client.nthreads().values()))
    return int(getattr(executor, "_max_workers", 0) or loky.cpu_count())


def _pickled(job: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(job))
    except Exception as error:
        remedy = "Pass workers=1" if _alarm.available() else "Pass workers=1, and no time-out"
        raise Error(f"The problem cannot be sent to other processes ({error}). {remedy}.") from error


class Unpickler(pickle.Unpickler):
    """Makes new classes. Left alone, cloudpickle finds the user's own class again and overwrites its methods with
    copies, which no longer see changes to the user's variables.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found


def _import(module: str) -> None:
    importlib.import_module(module)


def _load(key: bytes, payload: bytes | None) -> bool:
    """Runs in a worker, and makes a job its present one. Without a `payload`, only one that it has kept will do."""
    jobs = _worker.__dict__.setdefault("jobs", {})
    if key not in jobs:
        if payload is None:
            return False
        if len(jobs) >= _JOBS_KEPT:
            del jobs[next(iter(jobs))]
        jobs[key] = Unpickler(io.BytesIO(payload)).load()
    _worker.job = jobs[key]
    return True


def _run(key: bytes, payload: bytes | None, task: Any, token: bytes = b"") -> tuple[bool | None, Any]:
    """Runs in a worker, and says whether the task succeeded, or None if it lacks the job.

    The job's own exception comes back as a value, so any other means that the worker failed.
    """
    try:
        return (True, _worker.job(task)) if _load(key, payload) else (None, None)
    except Exception as error:
        return False, error


def collect_seldom() -> None:
    """For a process of our own, in which nearly all objects belong to modules and are never garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _follow_parent(parent: int) -> None:
    """End this worker when its parent is killed, which would otherwise leave it waiting for ever."""

    def watch() -> None:
        if sys.platform == "win32":  # There a process keeps its parent's number after the parent has gone.
            import _winapi

            _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the parent stops its workers, and no solve is cut short.
    threading.Thread(target=watch, daemon=True).start()
