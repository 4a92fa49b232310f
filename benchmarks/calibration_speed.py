"""Times the ECE and the temperature fit against other libraries, and shows how costs grow.

    python benchmarks/calibration_speed.py [ROWS CLASSES]

Contenders take turns, so that a busy moment of the machine slows them alike.
"""

import gc
import importlib.metadata
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping

import keras
import netcal.metrics
import netcal.scaling
import numpy as np
import psutil
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

import keras_mixcal as mixcal
from keras_mixcal import calibration
from keras_mixcal.errors import no_calibration_warnings
from keras_mixcal.experiments import machine

BINS = 15
TRUE_TEMPERATURE = 1.5
MEGABYTE = 1e6


def draw(rows: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return labels that follow softmax(logits / 1.5), and the float32 logits."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), rng.integers(classes, size=rows)] += rng.normal(9, 2, rows)
    labels = np.concatenate(
        [(part + rng.gumbel(size=part.shape)).argmax(axis=1) for part in np.array_split(logits, 50)]
    )
    logits *= TRUE_TEMPERATURE
    return labels, logits


def race(title: str, contenders: Mapping[str, Callable[[], float]], turns: int) -> None:
    """Print each contender's median time, its ratio to the first one's, and its result."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results = {}
    for _ in range(turns):
        for name, contender in contenders.items():
            started = time.perf_counter()
            results[name] = float(contender())
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    first = next(iter(medians.values()))
    print(f"\n{title}")
    for name, median in medians.items():
        print(f"  {name:<18}{median:8.3f} s {median / first:7.1f}×   result {results[name]:.5f}")


def against_peers(y: np.ndarray, logits: np.ndarray) -> None:
    """netcal takes probabilities only. It is given them ready, and is not charged for them."""
    probs = torch.from_numpy(logits).softmax(dim=1).numpy()

    def by_torchmetrics(scores: np.ndarray) -> float:
        tensors = torch.from_numpy(scores), torch.from_numpy(y)
        return multiclass_calibration_error(*tensors, scores.shape[1], BINS)

    from_logits = {
        "keras_mixcal": lambda: calibration.ece(y, logits, BINS, from_logits=True),
        "torchmetrics": lambda: by_torchmetrics(logits),
    }
    race("ECE of logits", from_logits, turns=9)
    from_probabilities = {
        "keras_mixcal": lambda: calibration.ece(y, probs, BINS),
        "torchmetrics": lambda: by_torchmetrics(probs),
        "netcal": lambda: netcal.metrics.ECE(BINS).measure(probs, y),
    }
    race("ECE of probabilities", from_probabilities, turns=9)

    def by_netcal(scores: np.ndarray) -> float:
        return 1 / netcal.scaling.TemperatureScaling().fit(scores, y).temperature.item()

    # On float32 rows netcal's optimiser may stop where it starts, so it also gets float64.
    exact_probs = calibration.softmax(logits)
    temperature = {
        "keras_mixcal": lambda: calibration.fit_temperature(y, logits),
        "netcal, float32": lambda: by_netcal(probs),
        "netcal, float64": lambda: by_netcal(exact_probs),
    }
    race("Temperature", temperature, turns=3)


def whole_evaluation(y: np.ndarray, logits: np.ndarray) -> None:
    def evaluated(**options: object) -> float:
        result = calibration.evaluate_predictions(y, logits, from_logits=True, **options)
        return result.metrics["temperature"]

    contenders = {
        "temperature alone": lambda: calibration.fit_temperature(y, logits),
        "cross-fitted": evaluated,
        "with validation": lambda: evaluated(validation=(y, logits)),
    }
    race("A whole evaluation, with its verdict", contenders, turns=3)


def with_more_rows(y: np.ndarray, logits: np.ndarray) -> None:
    jobs = {
        "ECE of logits": lambda n: calibration.ece(y[:n], logits[:n], from_logits=True),
        "Temperature": lambda n: calibration.fit_temperature(y[:n], logits[:n]),
    }
    for title, job in jobs.items():
        sizes = {f"{n:,} rows": lambda n=n, job=job: job(n) for n in (len(y) // 10, len(y))}
        race(f"{title}, on ten times the rows", sizes, turns=5)


def memory_of_streaming_metrics() -> None:
    y, logits = draw(1000, 100)
    names = set(mixcal.metrics.__all__) - {"RobustAccuracy"}  # which takes images
    kinds = [getattr(mixcal.metrics, name) for name in names]
    needs_count = mixcal.metrics.ClasswiseCalibrationError
    every = [kind(*[100] * (kind is needs_count), from_logits=True) for kind in kinds]
    print(f"\nThe process's memory while all {len(every)} metrics stream rows of 100 classes")
    for batch in range(1, 1001):
        for metric in every:
            metric.update_state(y, logits)
        if batch in (10, 100, 1000):
            gc.collect()
            resident = psutil.Process().memory_info().rss / MEGABYTE
            print(f"  {batch * len(y):>9,} rows {resident:8.0f} MB")


def memory_of_calibrate() -> None:
    shape, batch_size = (64, 64, 3), 100
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input(shape), *head])

    def batches(rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(0)
        for _ in range(rows // batch_size):
            yield rng.random((batch_size, *shape), np.float32), rng.integers(10, size=batch_size)

    print("\nThe peak of NumPy's and Python's memory while `calibrate` reads a stream")
    for rows in (5_000, 50_000):
        tracemalloc.start()
        with no_calibration_warnings():  # the labels are random
            mixcal.calibrate(model, batches(rows))
        peak, images = tracemalloc.get_traced_memory()[1], rows * np.prod(shape) * 4
        tracemalloc.stop()
        print(f"  {rows:>9,} rows {peak / MEGABYTE:8.0f} MB, of {images / MEGABYTE:,.0f} MB read")


def main(rows: int = 50_000, classes: int = 1_000) -> None:
    peers = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("netcal", "torchmetrics"))
    hardware = "{processor}, {cores} cores".format(**machine.describe_machine())
    print(f"{rows:,} × {classes:,} float32; {hardware}; {peers}")
    memory_of_streaming_metrics()
    memory_of_calibrate()
    y, logits = draw(rows, classes)
    against_peers(y, logits)
    whole_evaluation(y, logits)
    with_more_rows(y, logits)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
