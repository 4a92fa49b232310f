"""Measures the verdict itself, on simulated models whose true probabilities are known.

Prints how often each kind of model gets the verdict that it must not get, and how often a
calibrated one is recognised. Each cell is the worst over a weak, a fair and a strong model.
Before that, it checks the guarantee on the error rate by resampling. With `--groups`, it measures
the same on rows in groups, and also the accuracy's interval and the sets.
"""

import argparse

import numpy as np
from scipy import optimize, special

from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.decisions.abstention import least_confidence
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.sets import Sets
from keras_mixcal.calibration.sampling_noise import share_interval
from keras_mixcal.calibration.top_label import Stage, top_of
from keras_mixcal.errors import no_calibration_warnings

ACCURACIES = (0.7, 0.85, 0.97)
POINTS, RARE_ROWS = 0.05, 100
POOL = 100_000
GRID = np.linspace(0.5, 1, 2001)[:-1]
LAYOUTS = {
    "25 of 20": [20] * 25,
    "100 of 5": [5] * 100,
    "4 of 50, 300 of 1": [50] * 4 + [1] * 300,
    "250 of 1 to 41": (40 / np.arange(1, 251) ** 0.8).astype(int) + 1,
    "400 of 5": [5] * 400,
}


def model(classes, accuracy, rng, rare_share=None):
    """Return calibrated probabilities: the posterior of Gaussian classes."""
    prior = np.full(classes, 1 / classes)
    if rare_share:
        prior = np.append(rare_share, np.full(classes - 1, (1 - rare_share) / (classes - 1)))
    noise = rng.standard_normal((POOL, classes))

    def posterior(distance, rows, prior):
        own = np.random.default_rng(0).choice(classes, rows, p=prior)[:, None] == range(classes)
        return special.softmax(distance * (noise[:rows] + distance * own) + np.log(prior), axis=1)

    even = np.full(classes, 1 / classes)
    distance = optimize.brentq(lambda d: posterior(d, 3000, even).max(1).mean() - accuracy, 0, 9)
    return posterior(distance, POOL, prior)


def with_top(probs, confidence):
    """Give the likeliest class another probability, and the others the rest."""
    is_top = probs.argmax(axis=1)[:, None] == range(probs.shape[1])
    rest = np.where(is_top, 0, probs + 1e-300)
    rest *= ((1 - confidence) / rest.sum(axis=1))[:, None]
    return np.where(is_top, confidence[:, None], rest)


def five_points_off(probs):
    """Yield truths under which the model is over-confident, under-confident, and both."""
    top = probs.max(axis=1)
    up, is_low = 1 - top, top <= np.floor(np.median(top) * 15) / 15  # the edge of a bin
    for direction in (-top, up, np.where(is_low, up, -top)):
        if (size := POINTS / np.abs(direction).mean()) <= 1:
            yield with_top(probs, top + size * direction)


def twofold_off(probs):
    """Yield what a model says that gives class 0 twice its true share, and half of it."""
    odds = special.logit(probs[:, 0].clip(1e-12, 1 - 1e-12))
    for factor in (2, 0.5):
        wanted = factor * probs[:, 0].mean()
        shift = optimize.brentq(lambda b, w=wanted: special.expit(odds + b).mean() - w, -40, 40)
        said = probs.copy()
        said[:, 0] *= np.exp(shift)
        yield said / said.sum(axis=1, keepdims=True)


def shared_uniforms(groups, shared, rng):
    """Return a uniform number for each row, from normals with a `shared` part of their variance."""
    common, own = rng.standard_normal(groups.max() + 1)[groups], rng.standard_normal(len(groups))
    return special.ndtr(np.sqrt(shared) * common + np.sqrt(1 - shared) * own)


def samples(said, truth, rows, trials, rng, groups=None):
    """Yield labels and probabilities.

    A group's rows have one predicted class, and share half of the variance of both their confidence
    and their luck. Each row on its own is drawn as any other.
    """
    if groups is None:
        cumulative = truth.cumsum(axis=1)[:, :-1]
        for _ in range(trials):
            drawn = rng.integers(POOL, size=rows)
            yield (rng.random((rows, 1)) > cumulative[drawn]).sum(axis=1), said[drawn]
        return
    predicted, confidence = top_of(said)
    order, sizes = np.lexsort((confidence, predicted)), np.bincount(predicted)
    for _ in range(trials):
        own = rng.choice(predicted, groups.max() + 1)[groups]
        places = (shared_uniforms(groups, 0.5, rng) * sizes[own]).astype(int)
        drawn = order[(np.cumsum(sizes) - sizes)[own] + places]
        ranked = np.argsort(-said[drawn], axis=1)
        cumulative = np.take_along_axis(truth[drawn], ranked, axis=1).cumsum(axis=1)[:, :-1]
        ranks = (shared_uniforms(groups, 0.5, rng)[:, None] > cumulative).sum(axis=1)
        yield ranked[np.arange(rows), ranks], said[drawn]


def rates(said, truth, rows, trials, rng, groups=None):
    """Return the share of each verdict on samples of so many rows."""
    names = list(map(str, range(said.shape[1])))
    found = [
        run_checks(labels, Stage.of(probs), names, groups)["status"]
        for labels, probs in samples(said, truth, rows, trials, rng, groups)
    ]
    return {status: found.count(status) / trials for status in ("calibrated", "miscalibrated")}


def row(classes, rows, trials, rng, groups=None):
    """Return false alarms, the two kinds of false comfort, and the range of true comfort."""
    alarms, overall, in_class, recognised = [], [], [], []
    for accuracy in ACCURACIES:
        probs = model(classes, accuracy, rng)
        true = rates(probs, probs, rows, trials, rng, groups)
        alarms.append(true["miscalibrated"])
        recognised.append(true["calibrated"])
        overall += [
            rates(probs, t, rows, trials, rng, groups)["calibrated"] for t in five_points_off(probs)
        ]
        if rows >= 5 * RARE_ROWS:
            probs = model(classes, accuracy, rng, RARE_ROWS / rows)
            alarms.append(rates(probs, probs, rows, trials, rng, groups)["miscalibrated"])
            in_class += [
                rates(s, probs, rows, trials, rng, groups)["calibrated"] for s in twofold_off(probs)
            ]
    return max(alarms), max(overall), max(in_class, default=None), min(recognised), max(recognised)


def guarantee(rows, trials, rng):
    """Print how often the true error among the answers passes 10%, and how many are answered."""
    errors = {
        "falls": 1 - GRID,
        "is 10.5% throughout": np.full(len(GRID), 0.105),
        "rises": 0.02 + 0.4 * (GRID - 0.5),
        "swings about 10.5%": 0.105 + 0.05 * np.sin(40 * GRID),
    }
    for shape, error in errors.items():
        cells = []
        for assurance in (None, 0.95):
            broken, answered = 0, []
            for drawn in rng.integers(len(GRID), size=(trials, rows)):
                answers = GRID[drawn], rng.random(rows) > error[drawn]
                held_out = HeldOutScores(answers=answers, unseen_answers=answers)
                with no_calibration_warnings():
                    kept = (
                        least_confidence(held_out, Policy(max_error=0.1, assurance=assurance))
                        <= GRID
                    )
                broken += kept.any() and error[kept].mean() > 0.1
                answered.append(kept.mean())
            cells += [f"{broken / trials:.1%}", f"{np.mean(answered):.0%}"]
        print(f"| {shape} | {' | '.join(cells)} |")


def percent_cells(cells):
    return " | ".join("–" if cell is None else f"{cell:.1%}" for cell in cells)


def verdict_cells(cells):
    return f"{percent_cells(cells[:-1])} to {cells[-1]:.1%}"


def intervals_and_sets(groups, trials, rng):
    """Return how often the accuracy's interval holds, by row and by group, and what sets cover."""
    worst = np.ones(3)
    for accuracy in ACCURACIES:
        pool, found = model(10, accuracy, rng), []
        truth, ordered = pool.max(axis=1).mean(), np.sort(pool, axis=None)
        covered_from = np.cumsum(ordered[::-1])[::-1] / POOL
        for labels, probs in samples(pool, pool, len(groups), trials, rng, groups):
            ends = [share_interval(probs.argmax(axis=1) == labels, ids) for ids in (None, groups)]
            held_out = HeldOutScores(probs[np.arange(len(labels)), labels], groups=groups)
            least = Sets.fit(held_out, Policy(coverage=0.9)).least_probability
            covered = covered_from[np.searchsorted(ordered, least)]
            found.append([*(low <= truth <= high for low, high in ends), covered])
        worst = np.minimum(worst, np.mean(found, axis=0))
    return worst


def guarantee_in_groups(groups, shared, trials, rng):
    """Return how often the assurance is broken, by row and by group, and how much is answered."""
    policy, errors = Policy(max_error=0.1, assurance=0.95), (1 - GRID, np.full(len(GRID), 0.105))
    found = np.zeros((3, trials, 2, 2))
    for shape, error in enumerate([*errors, 0.4 * (1 - GRID) ** 2]):
        for trial in range(trials):
            drawn = (shared_uniforms(groups, shared, rng) * len(GRID)).astype(int)
            answers = GRID[drawn], shared_uniforms(groups, shared, rng) > error[drawn]
            for way, ids in enumerate((None, groups)):
                held_out = HeldOutScores(unseen_answers=answers, groups=ids)
                kept = least_confidence(held_out, policy) <= GRID
                found[shape, trial, way] = kept.any() and error[kept].mean() > 0.1, kept.mean()
    means = found.mean(axis=1)
    return *means[:, :, 0].max(axis=0), means[2, 1, 1]


def print_groups(trials):
    layouts = {name: np.repeat(np.arange(len(sizes)), sizes) for name, sizes in LAYOUTS.items()}
    print("| groups | interval, by row | by group | sets cover |")
    for name, groups in layouts.items():
        cells = intervals_and_sets(groups, 5 * trials, np.random.default_rng(0))
        print(f"| {name} | {percent_cells(cells)} |", flush=True)
    print("\n| groups | shared | broken, by row | by group | answered |")
    for name, groups in layouts.items():
        for shared in (0.5, 1):
            with no_calibration_warnings():
                cells = guarantee_in_groups(groups, shared, 2 * trials, np.random.default_rng(0))
            print(f"| {name} | {shared:.0%} | {percent_cells(cells)} |", flush=True)
    print("\n| groups | false alarm | 5 points off | twofold off | recognised |")
    for name, groups in layouts.items():
        cells = row(10, len(groups), trials // 2, np.random.default_rng(0), groups)
        print(f"| {name} | {verdict_cells(cells)} |", flush=True)


def print_rows(asked):
    print("| the error | broken | answered | broken, with assurance | answered |")
    guarantee(2000, 5 * asked.trials, np.random.default_rng(0))
    print("\n| classes | rows | false alarm | 5 points off | twofold off | recognised |")
    for classes in asked.classes:
        for rows in asked.rows:
            trials = asked.trials // (4 if rows >= 50_000 else 1)
            cells = row(classes, rows, trials, np.random.default_rng(0))
            print(f"| {classes} | {rows:,} | {verdict_cells(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10, 100])
    parser.add_argument("--rows", nargs="+", type=int, default=[50, 500, 2000, 5000, 50_000])
    parser.add_argument("--trials", type=int, default=400, help="a quarter of it on 50,000 rows")
    parser.add_argument("--groups", action="store_true", help="simulate rows in groups")
    asked = parser.parse_args()
    if asked.groups:
        print_groups(asked.trials)
    else:
        print_rows(asked)
