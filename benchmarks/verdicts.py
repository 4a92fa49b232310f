"""Measures the verdict itself, on simulated models whose true probabilities are known.

Prints how often each kind of model gets the verdict that it must not get, and how often a
calibrated one is recognised. Each cell is the worst over a weak, a fair and a strong model.
Before that, it checks the guarantee on the error rate by resampling.
"""

import argparse

import numpy as np
from scipy import optimize, special

from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.decisions.abstention import least_confidence
from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.top_label import top_of
from keras_mixcal.errors import no_calibration_warnings

ACCURACIES = (0.7, 0.85, 0.97)
POINTS, RARE_ROWS = 0.05, 100
POOL = 100_000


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


def rates(said, truth, rows, trials, rng):
    """Return the share of each verdict on samples of so many rows."""
    names, found = list(map(str, range(said.shape[1]))), []
    cumulative = truth.cumsum(axis=1)[:, :-1]
    for _ in range(trials):
        drawn = rng.integers(POOL, size=rows)
        labels, probs = (rng.random((rows, 1)) > cumulative[drawn]).sum(axis=1), said[drawn]
        found.append(run_checks(labels, top_of(probs), probs, names)["status"])
    return {status: found.count(status) / trials for status in ("calibrated", "miscalibrated")}


def row(classes, rows, trials, rng):
    """Return false alarms, the two kinds of false comfort, and the range of true comfort."""
    alarms, overall, in_class, recognised = [], [], [], []
    for accuracy in ACCURACIES:
        probs = model(classes, accuracy, rng)
        true = rates(probs, probs, rows, trials, rng)
        alarms.append(true["miscalibrated"])
        recognised.append(true["calibrated"])
        overall += [
            rates(probs, t, rows, trials, rng)["calibrated"] for t in five_points_off(probs)
        ]
        if rows >= 5 * RARE_ROWS:
            probs = model(classes, accuracy, rng, RARE_ROWS / rows)
            alarms.append(rates(probs, probs, rows, trials, rng)["miscalibrated"])
            in_class += [
                rates(s, probs, rows, trials, rng)["calibrated"] for s in twofold_off(probs)
            ]
    return max(alarms), max(overall), max(in_class, default=None), min(recognised), max(recognised)


def guarantee(rows, trials, rng):
    """Print how often the true error among the answers passes 10%, and how many are answered."""
    grid = np.linspace(0.5, 1, 2001)[:-1]
    errors = {
        "falls": 1 - grid,
        "is 10.5% throughout": np.full(len(grid), 0.105),
        "rises": 0.02 + 0.4 * (grid - 0.5),
        "swings about 10.5%": 0.105 + 0.05 * np.sin(40 * grid),
    }
    for shape, error in errors.items():
        cells = []
        for assurance in (None, 0.95):
            broken, answered = 0, []
            for drawn in rng.integers(len(grid), size=(trials, rows)):
                answers = grid[drawn], rng.random(rows) > error[drawn]
                held_out = HeldOutScores(answers=answers, unseen_answers=answers)
                with no_calibration_warnings():
                    kept = grid >= least_confidence(
                        held_out, Policy(max_error=0.1, assurance=assurance)
                    )
                broken += kept.any() and error[kept].mean() > 0.1
                answered.append(kept.mean())
            cells += [f"{broken / trials:.1%}", f"{np.mean(answered):.0%}"]
        print(f"| {shape} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10, 100])
    parser.add_argument("--rows", nargs="+", type=int, default=[50, 500, 2000, 5000, 50_000])
    parser.add_argument("--trials", type=int, default=400, help="a quarter of it on 50,000 rows")
    asked = parser.parse_args()
    print("| the error | broken | answered | broken, with assurance | answered |")
    guarantee(2000, 5 * asked.trials, np.random.default_rng(0))
    print("\n| classes | rows | false alarm | 5 points off | twofold off | recognised |")
    for classes in asked.classes:
        for rows in asked.rows:
            trials = asked.trials // (4 if rows >= 50_000 else 1)
            cells = row(classes, rows, trials, np.random.default_rng(0))
            *wrong, low, high = ("–" if cell is None else f"{cell:.1%}" for cell in cells)
            print(f"| {classes} | {rows:,} | {' | '.join(wrong)} | {low} to {high} |", flush=True)
