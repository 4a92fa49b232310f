"""The time left, on a clock that the test sets."""

from types import SimpleNamespace

import pytest

from keras_mixcal.experiments.fit.console import TimeLeft

STEP, COMPILING, VALIDATION = 0.5, 20.0, 5.0


def estimates(epochs, steps, every=1, at_once=1):
    """Return each epoch's estimate, beside the time that the later epochs really took."""
    now = [0.0]
    parts = [range(300), range(90), range(0)]
    settings = SimpleNamespace(validate_every=every, track_test=False)
    plan = SimpleNamespace(dataset=SimpleNamespace(parts=parts), settings=settings)
    clock, said = TimeLeft(plan, epochs, steps, lambda: now[0]), []
    for epoch in range(epochs):
        clock.begin_epoch()
        for step in range(at_once - 1, steps, at_once):
            compiles = epoch == 0 and step in (at_once - 1, steps - 1)
            now[0] += at_once * STEP + COMPILING * compiles
            clock.end_step(step)
        is_validated = epoch in (0, epochs - 1) or (epoch + 1) % every == 0
        now[0] += VALIDATION * is_validated + COMPILING * (epoch == 0)
        said.append((clock.end_epoch(epoch, is_validated), now[0]))
    return [(estimate, now[0] - then) for estimate, then in said]


@pytest.mark.parametrize("options", [{}, {"every": 5}, {"at_once": 10}])
def test_compiling_in_the_first_epoch_is_not_counted_again_for_each(options):
    found = estimates(30, 100, **options)
    for estimate, truth in found[:10]:
        assert estimate == pytest.approx(truth, rel=0.05)


def test_one_step_that_also_compiled_gives_no_estimate():
    (first, _), (second, truth), *_ = estimates(100, 1)
    assert first is None
    assert second == pytest.approx(truth, rel=0.25)
