"""Runs fits side by side, and reports their progress as one stage."""

import concurrent.futures
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from keras_mixcal.data.memory import return_freed_memory
from keras_mixcal.experiments.fit.heads.head import StepListener
from keras_mixcal.progress import report_progress

Result = TypeVar("Result")
Job = Callable[[StepListener], Result]
_SECONDS_BETWEEN_REPORTS = 0.2
_ONE_POOL_AT_A_TIME = threading.Lock()  # the limit on BLAS holds for the whole process


def one_by_one(jobs: Sequence[Job[Result]], stage: str) -> list[Result]:
    """Return the result of each job, all from this thread."""

    def report(turn: int, share: float) -> None:
        if turn + share < len(jobs):
            report_progress(stage, turn + share, len(jobs))

    results = [job(functools.partial(report, turn)) for turn, job in enumerate(jobs)]
    report_progress(stage, len(jobs), len(jobs))
    return results


def side_by_side(jobs: Sequence[Job[Result]], stage: str) -> list[Result]:
    """Return the result of each job, from as many threads as BLAS would have used.

    Each job's products run on its own thread, so no result depends on the number of cores.
    """
    shares, is_stopped = [0.0] * len(jobs), False

    def note(turn: int, share: float) -> None:
        if is_stopped:
            raise concurrent.futures.CancelledError
        shares[turn] = min(share, 0.99)

    with _ONE_POOL_AT_A_TIME:
        threads = max((library["num_threads"] for library in _blas().info()), default=4)
        with _blas().limit(limits=1), concurrent.futures.ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(job, functools.partial(note, k)) for k, job in enumerate(jobs)]
            try:
                for future in futures:
                    while concurrent.futures.wait([future], _SECONDS_BETWEEN_REPORTS).not_done:
                        report_progress(stage, sum(shares), len(jobs))
                    future.result()
            finally:  # after an error or Ctrl-C, the others end at their next step
                is_stopped = True
                pool.shutdown(cancel_futures=True)
    return_freed_memory()
    report_progress(stage, len(jobs), len(jobs))
    return [future.result() for future in futures]


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
