"""Measures `--by` and the comparison of two models, on simulated rows whose truth is known.

Prints how often a calibrated model gets an alarm in any segment, and how often a faulty segment is
found; and then how often one of two equally good models is named the better, how often the interval
holds the true difference, and how often a model that is truly better is named.
"""

import argparse
from functools import partial

import numpy as np
from scipy import special
from verdicts import ACCURACIES, LAYOUTS, model, percent_cells, samples, shared_uniforms, with_top

from keras_mixcal.calibration.checks import run_checks
from keras_mixcal.calibration.groups import design_effect, groups_among
from keras_mixcal.calibration.sampling_noise import difference_interval
from keras_mixcal.calibration.top_label import Stage

# The rows of each segment, and of each group within it.
SEGMENTS = {
    "4 of 500": ([500] * 4, 1),
    "20 of 100": ([100] * 20, 1),
    "200 of 5": ([5] * 200, 1),
    "100 of 1 to 401": ((400 / np.arange(1, 101) ** 1.5).astype(int) + 1, 1),
    "4 of 500, in groups of 5": ([500] * 4, 5),
    "10 of 100, in groups of 20": ([100] * 10, 20),
    "20 of 20, each one group": ([20] * 20, 20),
}
GROUPS = {
    "50 of 1": [1] * 50,
    "500 of 1": [1] * 500,
    "5,000 of 1": [1] * 5000,
    **LAYOUTS,
    "5 of 100": [100] * 5,
    "8 of 5 to 320": [5, 5, 10, 20, 40, 80, 160, 320],
}
OLD_ACCURACY = 0.85


def ids_of(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def alarms(said, truth, rows, size, parts, trials, rng):
    """Return for each trial whether a segment of so many rows, among `parts`, gets an alarm."""
    groups = groups_among(np.arange(rows) // size, slice(None))
    names = list(map(str, range(said.shape[1])))
    return [
        run_checks(labels, Stage.of(probs), names, groups, parts)["status"] == "miscalibrated"
        for labels, probs in samples(said, truth, rows, trials, rng, groups)
    ]


def segment_rates(pools, sizes, size, trials, rng):
    """Return the most false alarms, and how often the middle pool's first segment is found off."""
    false = []
    for pool in pools:
        by_segment = [alarms(pool, pool, rows, size, len(sizes), trials, rng) for rows in sizes]
        false.append(np.any(by_segment, axis=0).mean())
    pool = pools[len(pools) // 2]
    top = pool.max(axis=1)
    faults = (with_top(pool, top * (1 - points / top.mean())) for points in (0.1, 0.2))
    found = [np.mean(alarms(pool, t, sizes[0], size, len(sizes), trials, rng)) for t in faults]
    return max(false), *found


def alike(groups, gain, shared, rng):
    """Two models share half of their luck, and a group `shared` of each model's luck."""
    luck = special.ndtri([shared_uniforms(groups, shared, rng) for _ in range(3)])
    old, new = special.ndtr((luck[0] + luck[1:]) / np.sqrt(2))
    return old < OLD_ACCURACY, new < OLD_ACCURACY + gain


def lopsided(groups, failing, rng):
    """The new model fails on a share of the groups, and makes up for that exactly on the others."""
    luck = rng.random(len(groups))
    is_spared = (rng.random(groups.max() + 1) > failing)[groups]
    return luck < OLD_ACCURACY, is_spared & (luck < OLD_ACCURACY / (1 - failing))


def intervals(draw, groups, trials):
    """Return the low and the high end of each trial's interval."""
    ends, ids = [], groups_among(groups, slice(None))
    for _ in range(trials):
        old, new = draw()
        effect = design_effect(new - old.astype(float), ids)
        ends.append(difference_interval(np.sum(new > old), np.sum(new < old), len(old), effect))
    return np.transpose(ends)


def pair_rates(sizes, trials, rng):
    """Return the false winners of each kind, the least coverage, and the power at two gains."""
    groups = ids_of(sizes)
    false = []
    for kind, settings in ((alike, [(0, 0.5), (0, 1)]), (lopsided, [(0.05,), (0.1,), (0.15,)])):
        ends = [intervals(partial(kind, groups, *each, rng), groups, trials) for each in settings]
        false.append(max(np.mean((low > 0) | (high < 0)) for low, high in ends))
    held, found = [], []
    for gain in (0.05, 0.1):
        low, high = intervals(partial(alike, groups, gain, 0.5, rng), groups, trials)
        held.append(np.mean((low <= gain) & (gain <= high)))
        found.append(np.mean(low > 0))
    return *false, min(held), *found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="forty times as many for pairs")
    trials = parser.parse_args().trials
    print("| groups | alike | lopsided | interval holds | 5 points | 10 points |")
    for name, sizes in GROUPS.items():
        cells = pair_rates(sizes, 40 * trials, np.random.default_rng(0))
        print(f"| {name} | {percent_cells(cells)} |", flush=True)
    print("\n| segments | false alarm | 10 points off | 20 points off |")
    pools = [model(10, accuracy, np.random.default_rng(0)) for accuracy in ACCURACIES]
    for name, (sizes, size) in SEGMENTS.items():
        cells = segment_rates(pools, sizes, size, trials, np.random.default_rng(0))
        print(f"| {name} | {percent_cells(cells)} |", flush=True)
