"""Runs contestants in processes of their own, and times them in turns.

Each process has its own backend and its own peak memory. Only one works at a time, and a busy
moment on the machine slows all alike.
"""

import contextlib
import importlib
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

MOST_STEPS = 352  # an epoch of CIFAR-10
_TURN_SECONDS = 1.0


@dataclass(frozen=True)
class Contestant:
    """Names a class that has `seconds_for(steps)`, `facts()` and `device_peak()`."""

    module: str
    name: str
    arguments: Mapping[str, Any]
    backend: str = "torch"


@dataclass
class Outcome:
    """The seconds of one step in each turn, and what the contestant says of itself."""

    step_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    facts: dict[str, Any] = field(default_factory=dict)


def prepare_process(backend: str) -> None:
    """Before any import, set up as `mixcal-cli` does, and let several processes share a GPU."""
    os.environ["KERAS_BACKEND"] = backend
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def race(contestants: Mapping[str, Contestant], turns: int, deadline: float) -> dict[str, Outcome]:
    """Give each its turns, or as many as start before `deadline` on the monotonic clock."""
    outcomes = {name: Outcome() for name in contestants}
    with contextlib.ExitStack() as stack:
        pipes = {name: stack.enter_context(started(each)) for name, each in contestants.items()}
        for pipe in pipes.values():
            pipe.send(("seconds_for", 1))  # all compile at once
        for pipe in pipes.values():
            pipe.recv()
        steps = _steps_for_a_turn(next(iter(pipes.values())))
        for turn in range(turns):
            if turn and time.monotonic() > deadline:
                break
            for name in list(pipes)[:: -1 if turn % 2 else 1]:
                outcomes[name].step_seconds.append(ask(pipes[name], "seconds_for", steps) / steps)
        for name, pipe in pipes.items():
            outcomes[name].facts = ask(pipe, "facts")
            outcomes[name].peak_bytes = ask(pipe, "device_peak") or ask(pipe, "process_peak")
    return outcomes


@contextlib.contextmanager
def started(contestant: Contestant) -> Iterator[Connection]:
    """Yield the pipe to a new process that holds the contestant."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(contestant, theirs), daemon=True)
    process.start()
    theirs.close()  # so that a crash ends the wait
    try:
        yield ours
    finally:
        process.terminate()
        process.join()


def ask(pipe: Connection, method: str, *arguments: Any) -> Any:
    """Call a method of the contestant."""
    pipe.send((method, *arguments))
    return pipe.recv()


def _steps_for_a_turn(pipe: Connection) -> int:
    steps = 1
    while steps < MOST_STEPS and ask(pipe, "seconds_for", steps) < _TURN_SECONDS:
        steps = min(4 * steps, MOST_STEPS)
    return steps


def _serve(contestant: Contestant, pipe: Connection) -> None:
    prepare_process(contestant.backend)
    own = getattr(importlib.import_module(contestant.module), contestant.name)
    own = own(**contestant.arguments)
    while True:
        method, *arguments = pipe.recv()
        pipe.send(_process_peak() if method == "process_peak" else getattr(own, method)(*arguments))


def _process_peak() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
