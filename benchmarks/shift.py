"""Measures familiarity, `monitor` and `audit` on real data.

`corruptions RUN DATA` gives false alarms, detections and the error of the estimated accuracy.
`left-out PHOTOS NEW` trains without each class in turn, and takes that class for unknown.
`flips PHOTOS` flips 5% of the labels, and counts the flips among the top suspects.
`planted PHOTOS` adds copies and other pictures, and counts those that are found.
`time RUN DATA` gives what the familiarity adds to `predict`.
"""

import argparse
import os
import shutil
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_mixcal as mixcal
from keras_mixcal.calibration import softmax
from keras_mixcal.calibration.ranking import roc_auc
from keras_mixcal.calibration.shift import suspects
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.scored import Scored
from keras_mixcal.data import Split, load_dataset
from keras_mixcal.experiments import FilePredictor, PredictionSettings, RunSettings
from keras_mixcal.experiments.apply import audited_rows
from keras_mixcal.experiments.fit.transfer import Transfer
from keras_mixcal.models.features import CachedOutputs
from keras_mixcal.serving.calibrated_classifier import calibrator_of, tapped_for

BATCH = 200


def rows_of(data, side):
    size = {"image_size": side, "channels": 3} if Path(data).is_dir() else {}
    dataset = load_dataset(data, cross_fitted=True, **size)
    return dataset.test or dataset.train


def scorer(model):
    """Return a function from images to `Scored`. A frozen backbone's features are cached."""
    tapped, (_, first, *top) = (
        tapped_for(model.logits_model, model.known),
        model.logits_model.layers,
    )

    def score(images):
        if model.known.layer is None or len(first.output_shape) > 2:
            logits, features = tapped.predict(images, batch_size=50, verbose=0)
        else:
            cached = CachedOutputs(first, Split(images, np.zeros(len(images), int)))
            for batch in cached.missing_batches():
                cached.compute(batch)
            logits = features = cached[np.arange(len(images))]
            for layer in top:
                logits = keras.ops.convert_to_numpy(layer(logits))
        return Scored.of(softmax(logits), calibrator_of(model)(logits), model.known, features)

    return score


def watched(known, scored, rows=slice(None)):
    watch = Watch(known, 0.01)
    watch.add(Scored(*(part[rows] for part in vars(scored).values())))
    return watch.result()


def corruptions(run, data, severities, count):
    model, rng = keras.saving.load_model(Path(run, "model.keras")), np.random.default_rng(0)
    rows, score = rows_of(data, model.input_shape[1]), scorer(model)
    clean = score(rows.images[np.arange(len(rows))])
    is_right = clean.calibrated.argmax(axis=1) == rows.labels
    batches = [watched(model.known, clean, rng.choice(len(rows), BATCH, False)) for _ in range(400)]
    print(f"clean: accuracy {is_right.mean():.1%}")
    for key in ("drift", "unknown_share", "estimated_accuracy"):
        print(f"  mean {key} {np.mean([each[key] for each in batches]):.1%}")
    chosen, errors, found = np.sort(rng.choice(len(rows), count, False)), [], []
    for kind in mixcal.robustness.CORRUPTIONS:
        for severity in severities:
            scored = score(
                mixcal.robustness.corrupt(rows.images[chosen], kind, severity, value_range=(0, 255))
            )
            accuracy, result = (
                np.mean(scored.calibrated.argmax(axis=1) == rows.labels[chosen]),
                watched(model.known, scored),
            )
            said = [result[key] for key in ("estimated_accuracy", "mean_confidence")]
            errors.append(np.subtract(said, accuracy))
            parts = np.array_split(rng.permutation(count), count // BATCH)
            drift = np.mean([watched(model.known, scored, part)["drift"] for part in parts])
            if severity == 3 and is_right[chosen].mean() - accuracy >= 0.05:
                found.append(drift)
            figures = f"accuracy {accuracy:.1%} estimate {said[0]:.1%} confidence {said[1]:.1%}"
            print(f"{kind:18} {severity} {figures} drift {drift:.0%}", flush=True)
    ours, confidence = np.abs(errors).mean(axis=0)
    print(
        f"{len(found)} kinds cost 5 points at severity 3; the least often found: {min(found):.0%}"
    )
    print(
        f"mean error {ours:.1%}, of the confidence {confidence:.1%}, ratio {ours / confidence:.2f}"
    )


def left_out(photos, new):
    dataset, test = (
        load_dataset(photos, image_size=224, channels=3, cross_fitted=True),
        rows_of(new, 224),
    )
    figures = []
    for k, name in enumerate(dataset.class_names):
        rest = dataset.train.take(np.flatnonzero(dataset.train.labels != k))
        rest = replace(rest, labels=rest.labels - (rest.labels > k))
        names = tuple(other for other in dataset.class_names if other != name)
        plan = mixcal.experiments.plan_run(
            RunSettings(photos, None), replace(dataset, train=rest, class_names=names)
        )
        with tempfile.TemporaryDirectory() as folder:
            model = mixcal.experiments.execute_run(plan, Path(folder)).model
        scored, is_left = scorer(model)(test.images[np.arange(len(test))]), test.labels == k
        scores = scored.strangeness, -scored.calibrated.max(axis=1)
        figures.append([100 * roc_auc(s[~is_left], s[is_left]) for s in scores])
        print(name, "AUROC {:.1f}, top probability {:.1f}".format(*figures[-1]), flush=True)
    print("mean {:.1f}, top probability {:.1f}".format(*np.mean(figures, axis=0)))


def flips(photos):
    from cleanlab.filter import find_label_issues

    plan = mixcal.experiments.plan_run(RunSettings(photos, None))
    rows, classes = plan.dataset.train, len(plan.dataset.class_names)
    for seed in range(8):
        rng, labels = np.random.default_rng(seed), rows.labels.copy()
        flipped = rng.choice(len(labels), len(labels) // 20, False)
        labels[flipped] = (labels[flipped] + rng.integers(1, classes, len(flipped))) % classes
        noisy = replace(plan.dataset, train=replace(rows, labels=labels))
        probs = audited_rows.cross_fitted_twice(Transfer(replace(plan, dataset=noisy)))
        theirs = find_label_issues(
            labels, probs, return_indices_ranked_by="self_confidence", n_jobs=1
        )
        found = [
            np.isin(each[: len(flipped)], flipped).sum()
            for each in (suspects.suspect_labels(labels, probs), theirs)
        ]
        print(f"of {len(flipped)} flips, ours {found[0]}, cleanlab {found[1]}", flush=True)
    for count in (5000, 50_000):
        thumbnails = np.random.default_rng(0).random((count, 432), np.float32)
        tracemalloc.start()
        started = time.perf_counter()
        suspects.near_copies(thumbnails)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"near-copies among {count:,}: {time.perf_counter() - started:.1f} s, {peak:.0f} MB")


def planted(photos):
    """Audit a copy of the photos with 30 resized, recompressed copies, and two other pictures."""
    with tempfile.TemporaryDirectory() as work:
        folder = shutil.copytree(photos, Path(work, "photos"))
        files = sorted(folder.glob("*/*"))
        for n, file in enumerate(files[:: -(-len(files) // 30)]):
            image, scale = Image.open(file), (0.3, 0.5, 0.75, 1.5)[n % 4]
            smaller = image.resize((int(image.width * scale), int(image.height * scale)))
            smaller.save(file.with_name(f"copy_{file.name}"), quality=(30, 50, 70)[n % 3])
        for n, pixels in enumerate(load_sample_images().images):
            Image.fromarray(pixels).save(files[0].with_name(f"other_{n}.jpg"))
        found = mixcal.experiments.audit(folder)
    copies = sum(any("copy_" in path for path in group) for group in found["duplicates"])
    print(f"{copies} copies in {len(found['duplicates'])} groups; outliers: {found['outliers']}")


def added_time(run, data, count):
    predictors = [FilePredictor(PredictionSettings(Path(run))) for _ in range(2)]
    predictors[1].known = predictors[1]._tapped = None
    rows = rows_of(data, predictors[0]._shape[0])
    images, seconds = rows.images[np.arange(count)], []
    while len(seconds) < 16 or sum(seconds) < 30:
        for predictor in predictors:
            started = time.perf_counter()
            list(predictor.of_arrays(images, ""))
            seconds.append(time.perf_counter() - started)
    print(
        f"with familiarity over without: {np.median(np.divide(seconds[2::2], seconds[3::2])):.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["corruptions", "left-out", "flips", "planted", "time"])
    parser.add_argument("places", nargs="+")
    parser.add_argument("--severities", nargs="+", type=int, default=[3])
    parser.add_argument("--rows", type=int, default=BATCH, help="to corrupt, or to time")
    asked = parser.parse_args()
    {
        "corruptions": lambda *places: corruptions(*places, asked.severities, asked.rows),
        "left-out": left_out,
        "flips": flips,
        "planted": planted,
        "time": lambda *places: added_time(*places, asked.rows),
    }[asked.job](*asked.places)
