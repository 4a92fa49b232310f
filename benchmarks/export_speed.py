"""Times the inference of a calibrated λ-mixup model and of its export, against the plain network.

python benchmarks/export_speed.py
"""

import statistics
import time

import keras
import numpy as np

import keras_mixcal as mixcal
from keras_mixcal.errors import no_calibration_warnings

BATCH = 32
TURNS = 31


def main() -> None:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(BATCH, 32, 32, 3)).astype("float32"), rng.integers(10, size=BATCH)
    plain = mixcal.models.preact_resnet18(x.shape[1:], 10)
    with no_calibration_warnings():
        calibrated = mixcal.calibrate(mixcal.LambdaMixupTraining(plain), x, y)
    models = {"plain": plain, "calibrated": calibrated, "exported": mixcal.export(calibrated)}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(TURNS):  # in turns, so that a busy moment slows all alike
        for name, model in models.items():
            started = time.perf_counter()
            model.predict_on_batch(x)
            seconds[name].append(time.perf_counter() - started)
    print(f"PreActResNet-18, {BATCH} images a batch, {keras.backend.backend()}")
    for name, model in models.items():
        ratio = statistics.median(np.divide(seconds[name], seconds["plain"]))
        print(f"  {name:<12}{model.count_params():>12,} parameters {ratio:6.2f}×")


if __name__ == "__main__":
    main()
