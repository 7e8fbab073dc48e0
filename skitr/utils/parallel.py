"""The parallel map, with progress reporting and BLAS thread limits."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from math import ceil
from time import perf_counter
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401 (the controller finds only libraries already loaded)
from joblib.parallel import effective_n_jobs, get_active_backend, parallel_config
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import OpenBLASController, ThreadpoolController
lazy from tqdm import tqdm

from skitr.utils.messages import format_count

_PROGRESS_DELAY_SECONDS = 2.0
_MIN_ETA_SECONDS = 60.0
_MAX_WARMUP_SECONDS = 120.0
_silent = ContextVar("silent", default=False)
_inherited_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


class _BlasThreadLimiter:
    """A reference-counted context manager that limits BLAS to one thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ref_count = 0
        self._original_counts: list[int] = []

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._ref_count:
                libraries = _find_blas_libraries()
                self._original_counts = [each.num_threads for each in libraries]
                _set_blas_threads([1] * len(libraries))
            self._ref_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._ref_count -= 1
                if not self._ref_count:
                    _set_blas_threads(self._original_counts)


def _set_blas_threads(counts: list[int]) -> None:
    """Set each library's thread count, faster than `ThreadpoolController.limit` does.

    For OpenBLAS, threadpoolctl silently ignores every thread but the first that set a
    limit. Here any thread can be the one that sets or restores it.
    """
    OpenBLASController.clear_controlling_thread(force=True)
    try:
        for library, count in zip(_find_blas_libraries(), counts, strict=True):
            library.set_num_threads(count)
    finally:
        OpenBLASController.clear_controlling_thread()


@cache
def _find_blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


# Rounding in BLAS depends on the number of threads, and optimizers amplify it. One
# thread makes results independent of n_jobs and prevents CPU oversubscription.
limit_blas_threads = _BlasThreadLimiter()


@dataclass(frozen=True)
class Workers:
    """The job count and verbosity of a parallel loop.

    With `verbose=None`, a progress bar appears after 2 seconds, and an ETA is printed
    if it exceeds 1 minute. Nested loops are silent.
    """

    n_jobs: int | None = None
    verbose: bool | None = None

    @contextmanager
    def propagate_config(self) -> Iterator[None]:
        """Make loops in this block inherit `verbose=False` and, if unset, `n_jobs`."""
        silent = _silent.get() or self.verbose is False
        with _set_loop_context(silent, self._requested_n_jobs):
            yield

    @property
    def _requested_n_jobs(self) -> int | None:
        return _inherited_n_jobs.get() if self.n_jobs is None else self.n_jobs

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str
    ) -> list[Result]:
        """Apply a function to each item, and return the results in order."""
        if not items:
            return []
        # On Dask, effective_n_jobs returns the worker count even for n_jobs=1.
        n_jobs = (
            1
            if self._requested_n_jobs == 1
            else effective_n_jobs(self._requested_n_jobs)
        )
        steps: Iterable[_TimedResult]
        if n_jobs == 1:
            steps = (_run_task(function, item) for item in items)
        else:
            steps = _dispatch_tasks(function, items, self._requested_n_jobs)
        if _silent.get() or not (self.verbose or self.verbose is None):
            return [step.result for step in steps]
        steps = _report_eta(steps, title, len(items), n_jobs)
        delay = 0 if self.verbose else _PROGRESS_DELAY_SECONDS
        with tqdm(steps, title, len(items), leave=False, delay=delay) as progress:
            return [step.result for step in progress]


@contextmanager
def _set_loop_context(silent: bool, n_jobs: int | None) -> Iterator[None]:
    silent_token, jobs_token = _silent.set(silent), _inherited_n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _silent.reset(silent_token)
        _inherited_n_jobs.reset(jobs_token)


class _TimedResult(NamedTuple):
    """A task's result and duration, and whether the duration is representative."""

    result: Any
    seconds: float
    is_representative: bool


def _run_task[Item](function: Callable[[Item], Any], item: Item) -> _TimedResult:
    start, n_modules = perf_counter(), len(sys.modules)
    with _set_loop_context(silent=True, n_jobs=None), limit_blas_threads():
        result = function(item)
    seconds = perf_counter() - start
    # Imports, which JIT compilation also triggers, are a one-time warm-up cost.
    is_warm = len(sys.modules) == n_modules or seconds > _MAX_WARMUP_SECONDS
    return _TimedResult(result, seconds, is_warm)


@dataclass(frozen=True, eq=False)
class _Payload:
    """A function and its bound data, which are sent to a cluster only once."""

    function: Callable[[Any], Any]
    on_dask: bool

    def __sizeof__(self) -> int:
        # joblib scatters arguments of over 1 kB. The true size would make Dask keep
        # all tasks on the one worker that received it.
        return 10_000


def _dispatch_tasks[Item](
    function: Callable[[Item], Any], items: Sequence[Item], n_jobs: int | None
) -> Iterable[_TimedResult]:
    backend = get_active_backend()[0]
    name = type(backend).__name__
    options = {
        "return_as": "generator" if backend.supports_return_generator else "list"
    }
    if name == "MultiprocessingBackend":
        # Its pickler rejects closures and lambdas, which loky accepts.
        options = {"backend": "loky", "return_as": "generator"}
    payload = _Payload(function, on_dask=name == "DaskDistributedBackend")
    tasks = (delayed(_run_on_worker)(payload, item) for item in items)
    steps: Iterable[_TimedResult] = Parallel(n_jobs=n_jobs, **options)(tasks)
    return steps


def _run_on_worker(payload: _Payload, item: Any) -> _TimedResult:
    # Nested loops would resubmit each small task to the cluster, with its data.
    with parallel_config("sequential", n_jobs=1) if payload.on_dask else nullcontext():
        return _run_task(payload.function, item)


def _report_eta(
    steps: Iterable[_TimedResult], title: str, n_steps: int, n_jobs: int
) -> Iterator[_TimedResult]:
    """Yield `steps`, and print a long ETA after the first representative one."""
    steps = iter(steps)
    for n_done, step in enumerate(steps, 1):
        seconds = step.seconds * (ceil(n_steps / n_jobs) - ceil(n_done / n_jobs))
        if step.is_representative and seconds > _MIN_ETA_SECONDS:
            tqdm.write(
                f"{title}: {n_steps:,} steps of about {_format_duration(step.seconds)} "
                f"each will take about {_format_duration(seconds)} more on "
                f"{format_count(n_jobs, 'job')}.",
                file=sys.stderr,
            )
        yield step
        if step.is_representative:
            break
    yield from steps


def _format_duration(seconds: float) -> str:
    for unit, length in [("days", 86_400), ("hours", 3_600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{float(f'{seconds:.2g}'):g} s"
