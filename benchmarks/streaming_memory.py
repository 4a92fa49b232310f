"""Gives the peak memory of `mixcal-cli fit` on a folder, and on one ten times as large.

    python benchmarks/streaming_memory.py [IMAGES]

The network is tiny, so that the data's share is as large as it can be. It needs about 4 GB of disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
from PIL import Image

CLASSES = 10
SIDE = 224


def write_folder(folder: Path, images: int) -> None:
    """Write distinct JPEGs."""
    rng = np.random.default_rng(0)
    for number in range(images):
        path = folder / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((SIDE, SIDE)).save(path)


def peak_megabytes(work: Path, data: Path) -> float:
    """Decode, train one epoch, calibrate and report, in a new process."""
    flags = ["--method", "mit-a", "--model", "tiny.keras", "--epochs", "1", "--augment", "none"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mixcal_cli", "fit", data, *flags],
        cwd=work,
        env={**os.environ, "MIXCAL_CACHE": str(work / "cache")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(images: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        stem = [keras.Input((SIDE, SIDE, 3)), keras.layers.Conv2D(8, 4, 16, activation="relu")]
        top = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(CLASSES)]
        keras.Sequential([*stem, *top]).save(work / "tiny.keras")
        for count in (images, 10 * images):
            write_folder(work / str(count), count)
            started = time.perf_counter()
            peak = peak_megabytes(work, work / str(count))
            print(
                f"{count:>7,} images, {count * SIDE * SIDE * 3 / 1e6:>6,.0f} MB decoded: "
                f"peak {peak:,.0f} MB, {time.perf_counter() - started:.0f} s"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
