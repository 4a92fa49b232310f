"""Measures familiarity, `monitor` and `audit` on real data.

`corruptions RUN DATA` gives false alarms, detections and the error of the estimated accuracy.
`left-out PHOTOS NEW` trains without each class in turn, and takes that class for unknown.
`flips PHOTOS` flips 5% of the labels, and counts the flips among the top suspects.
`systematic PHOTOS` gives a kind, or 35%, of one class another's label, and counts those found.
`planted PHOTOS` adds copies and other pictures, and counts those that are found.
`time RUN DATA` gives what the familiarity adds to `predict`.
`groups` simulates the unknown rate, false alarms and detections where rows come in groups.
"""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np
from PIL import Image
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_images
from sklearn.preprocessing import scale

import keras_mixcal as mixcal
from keras_mixcal.calibration import softmax
from keras_mixcal.calibration.ranking import roc_auc
from keras_mixcal.calibration.shift import suspects
from keras_mixcal.calibration.shift.drift import Watch
from keras_mixcal.calibration.shift.known_data import KnownData
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data import load_dataset
from keras_mixcal.data.grouping import with_scenes
from keras_mixcal.data.kinds.table import kind_of
from keras_mixcal.experiments import RunSettings
from keras_mixcal.experiments.apply.monitoring import BatchGroups
from keras_mixcal.experiments.apply.predictor import Batch
from keras_mixcal.experiments.audits import audited_rows
from keras_mixcal.experiments.fit.transfer import candidates_of_run
from keras_mixcal.models.encoder import encoder_in

BATCH = 200


def rows_of(data, side):
    size = {"image_size": side, "channels": 3} if Path(data).is_dir() else {}
    dataset = load_dataset(data, cross_fitted=True, **size)
    return dataset.test or dataset.train


def scorer(model):
    """Return a function from images to `ModelOutputs`. A frozen backbone's features are cached."""
    encoder, scoring = encoder_in(model), model.scorer()
    if encoder is None:
        return lambda images: scoring.outputs(images, batch_size=50)
    return lambda images: scoring.outputs_through(encoder.encode, images)


def watched(known, scored, inputs, names=None, group_by=None):
    watch = Watch(known, 0.01)
    found = BatchGroups(group_by, watch.sample_size, kind_of(np.shape(inputs)[1:]))
    watch.add(scored)
    found.add(Batch([], scored, inputs=inputs, groups=names))
    return watch.result(*found.result())


def watched_part(known, scored, images, rows):
    return watched(
        known, ModelOutputs(*(part[rows] for part in vars(scored).values())), images[rows]
    )


def corruptions(run, data, severities, count):
    model, rng = keras.saving.load_model(Path(run, "model.keras")), np.random.default_rng(0)
    rows, score = rows_of(data, model.input_shape[1]), scorer(model)
    clean = score(images := rows.images[np.arange(len(rows))])
    is_right = clean.calibrated.argmax(axis=1) == rows.labels
    batches = [
        watched_part(model.known, clean, images, rng.choice(len(rows), BATCH, False))
        for _ in range(400)
    ]
    print(f"clean: accuracy {is_right.mean():.1%}")
    for key in ("drift", "unknown_share", "estimated_accuracy"):
        print(f"  mean {key} {np.mean([each[key] for each in batches]):.1%}")
    chosen, errors, found = np.sort(rng.choice(len(rows), count, False)), [], []
    for kind in mixcal.robustness.CORRUPTIONS:
        for severity in severities:
            x = mixcal.robustness.corrupt(images[chosen], kind, severity, value_range=(0, 255))
            scored = score(x)
            accuracy, result = (
                np.mean(scored.calibrated.argmax(axis=1) == rows.labels[chosen]),
                watched(model.known, scored, x),
            )
            said = [result[key] for key in ("estimated_accuracy", "mean_confidence")]
            errors.append(np.subtract(said, accuracy))
            parts = np.array_split(rng.permutation(count), count // BATCH)
            drift = np.mean([watched_part(model.known, scored, x, part)["drift"] for part in parts])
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
        probs = audited(plan, labels)[2]
        theirs = find_label_issues(
            labels, probs, return_indices_ranked_by="self_confidence", n_jobs=1
        )
        found = [
            np.isin(each[: len(flipped)], flipped).sum()
            for each in (suspects.suspect_labels(labels, probs), theirs)
        ]
        print(f"of {len(flipped)} flips, ours {found[0]}, cleanlab {found[1]}", flush=True)


def audited(plan, labels):
    """Return the features, the first round of cross-fitting, the probabilities and the clusters."""
    noisy = replace(plan.dataset, train=replace(plan.dataset.train, labels=labels))
    encoder = plan.backbone.encoder(noisy)
    noisy, features = with_scenes(noisy, encoder.vectors), encoder.vectors(noisy.train)
    once = candidates_of_run(replace(plan, dataset=noisy), encoder, features).tried(
        noisy.train.units()
    )
    twice = audited_rows.cross_fitted_twice(noisy, features, encoder.last_layer_width)
    return features, once, *twice


def systematic(photos):
    """A kind is that one of a class's four k-means clusters which is nearest to a quarter of it."""
    plan = mixcal.experiments.plan_run(RunSettings(photos, None))
    truth, rng = plan.dataset.train.labels, np.random.default_rng(1)
    features, _, probs, clusters = audited(plan, truth)
    x, doubtful = scale(features.astype(float)), suspects.suspect_labels(truth, probs)
    beyond = suspects.beyond_expected(truth, probs, clusters)
    print(f"as given: {len(doubtful)} suspects, {beyond} beyond, {len(clusters)} clusters")
    print("share of the wrong labels that are suspects, and among as many top suspects")
    for error in ("kind", "35%"):
        figures = []
        for seed in range(4):
            right, wrong = rng.choice(np.flatnonzero(np.bincount(truth) >= 50), 2, False)
            own, labels = np.flatnonzero(truth == right), truth.copy()
            kinds = KMeans(4, n_init=2, random_state=seed).fit_predict(x[own])
            changed = own[kinds == np.argmin(abs(np.bincount(kinds) - len(own) / 4))]
            if error == "35%":
                changed = rng.choice(own, int(0.35 * len(own)), False)
            labels[changed] = wrong
            _, once, probs, clusters = audited(plan, labels)
            plain = audited_rows.calibrated(labels, once.mean(once.chosen))
            lists = [suspects.suspect_labels(labels, each) for each in (probs, plain)]
            figures.append(
                [np.isin(changed, each[:n]).mean() for each in lists for n in (None, len(changed))]
            )
            hits = [f"{np.isin(c.rows, changed).sum()}/{len(c.rows)}" for c in clusters]
            print(error, len(changed), np.round(figures[-1], 2), "clusters", *hits, flush=True)
        print("mean {:.0%} {:.0%}; after one round {:.0%} {:.0%}".format(*np.mean(figures, axis=0)))


def groups():
    """Three Gaussian classes in 24 columns. A group shares its class and half of the variance."""
    rng, means = np.random.default_rng(0), 2 * np.eye(3, 24)

    def draw(count, size):
        ids = np.repeat(np.arange(count), size)
        y = rng.integers(0, 3, count)[ids]
        noise = rng.normal(size=(count, 24))[ids] + rng.normal(size=(len(y), 24))
        return y, np.float32(means[y] + noise / 2**0.5), ids

    def result(known, x, ids=None, group_by=None):
        probs = softmax(x @ means.T)
        names = None if ids is None else ids.astype(str)
        return watched(known, ModelOutputs.of(probs, probs, known, x), x, names, group_by)

    print("held out | unknown | alarms: declared, found, ignored | noise of 0.7 found")
    for held_out in ((25, 20), (100, 5), (500, 1)):
        figures = []
        for _ in range(100):
            y, x, ids = draw(*held_out)
            probs = softmax(x @ means.T)
            known = KnownData.fit(y, probs, probs, x, False, groups=ids)
            _, x, ids = draw(100, 5)
            results = [result(known, x, ids), result(known, x), result(known, x, None, "none")]
            results.append(result(known, x + np.float32(rng.normal(0, 0.7, x.shape))))
            figures.append([results[0]["unknown_share"], *(each["drift"] for each in results)])
        print(held_out, *(f"{each:.1%}" for each in np.mean(figures, axis=0)), flush=True)


def planted(photos):
    """Audit a copy of the photos with 30 resized, recompressed copies, and two other pictures."""
    with tempfile.TemporaryDirectory() as work:
        folder = shutil.copytree(photos, Path(work, "photos"))
        files = sorted(folder.glob("*/*"))
        for n, file in enumerate(files[:: -(-len(files) // 30)]):
            image, factor = Image.open(file), (0.3, 0.5, 0.75, 1.5)[n % 4]
            smaller = image.resize((int(image.width * factor), int(image.height * factor)))
            smaller.save(file.with_name(f"copy_{file.name}"), quality=(30, 50, 70)[n % 3])
        for n, pixels in enumerate(load_sample_images().images):
            Image.fromarray(pixels).save(files[0].with_name(f"other_{n}.jpg"))
        found = mixcal.experiments.audit(folder)
    copies = sum(any("copy_" in path for path in group) for group in found["duplicates"])
    print(f"{copies} copies in {len(found['duplicates'])} groups; outliers: {found['outliers']}")


def added_time(run, data, count):
    runs = [mixcal.load(run), mixcal.load(run)]
    runs[1].model.known = None
    rows = rows_of(data, runs[0].model.input_shape[1])
    images, seconds = rows.images[np.arange(count)], []
    while len(seconds) < 16 or sum(seconds) < 30:
        for loaded in runs:
            started = time.perf_counter()
            loaded.predict(images)
            seconds.append(time.perf_counter() - started)
    print(
        f"with familiarity over without: {np.median(np.divide(seconds[2::2], seconds[3::2])):.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = ["corruptions", "left-out", "flips", "systematic", "planted", "time", "groups"]
    parser.add_argument("job", choices=jobs)
    parser.add_argument("places", nargs="*")
    parser.add_argument("--severities", nargs="+", type=int, default=[3])
    parser.add_argument("--rows", type=int, default=BATCH, help="to corrupt, or to time")
    asked = parser.parse_args()
    {
        "corruptions": lambda *places: corruptions(*places, asked.severities, asked.rows),
        "left-out": left_out,
        "flips": flips,
        "systematic": systematic,
        "groups": groups,
        "planted": planted,
        "time": lambda *places: added_time(*places, asked.rows),
    }[asked.job](*asked.places)
