"""A table's columns are read as people save them, and no model keeps what one row alone has."""

import json
from datetime import date, timedelta

import numpy as np
import pytest

from keras_mixcal import InputError
from keras_mixcal.calibration.folds import deal_folds
from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.column_code import knots, learned_code
from keras_mixcal.data.column_types import is_free_text, is_id
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.table_preparation import TablePreparation
from keras_mixcal.experiments.fit.leaks import leaks_among


def cells(*columns):
    return np.array([list(map(str, column)) for column in columns], object).T


def prepared(*columns):
    rows = cells(*columns)
    fitted = TablePreparation.of([f"c{at}" for at in range(len(columns))], rows, rows)
    return TablePreparation.from_json(json.loads(json.dumps(fitted.as_json()))), rows


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        (["1,234", "950", "1,234,567.5", "-3e2"], [1234, 950, 1234567.5, -300]),
        (["1.234,5", "0,25", "2.000", "1 000"], [1234.5, 0.25, 2000, 1000]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["12%", "7.5 %", "$5", "-$1,000", "(20)", "3 €"], [0.12, 0.075, 5, -1000, -20, 3]),
        ([f"{n}.5 kg" for n in range(20)], np.arange(20) + 0.5),
        (["1", "?", "", "NA", "n/a", "2"], [1, *[np.nan] * 4, 2]),
        (["20000", "-9999", "90000", "99999"], [20000, np.nan, 90000, 99999]),
        (["17", "999", "90", "99"], [17, np.nan, 90, 99]),
        (["Yes", "no", "TRUE", ""], [1, 0, 1, np.nan]),
        (["13/01/1970", "02/03/1970", "1970-01-02"], [12, 60, 1]),
        (["01/13/1970", "2/3/1970 6:00 PM"], [12, 33.75]),
        (["2 Jan 1970", "03-Feb-1970"], [1, 33]),
        (["1970-01-02T12:00:00Z", "1970-01-03"], [1.5, 2]),
        (["1970-01-02 12:00:00+02", "1970-01-03 06:00:00.000-05:30"], [1.5, 2.25]),
        (["Fri, 02 Jan 1970 12:00:00 GMT", "Tue, 03 Feb 1970 00:00:00 +0100"], [1.5, 33]),
        (["Friday, January 2, 1970", "Tuesday, February 3, 1970"], [1, 33]),
    ],
)
def test_a_column_gives_the_numbers_that_were_meant(column, numbers):
    preparation, rows = prepared(column)
    values, is_gap = preparation(rows).T[:2]
    np.testing.assert_allclose(np.where(is_gap, np.nan, values), numbers, rtol=1e-6)


def test_new_rows_are_read_by_the_stored_rules():
    preparation, _ = prepared(["13/01/1970", "02/03/1970"] * 3, ["0,5", "1,25"] * 3, "aaabbb")
    x = preparation(cells(["01/02/1970", "1970-01-05"], ["1,234", "1.234"], [" B ", "new"]))
    np.testing.assert_allclose(x[:, [0, 5, 7]], [[31, 1.234, 2], [4, 1.234, 0]])
    wrong = cells(["01/02/1970", "01/13/1970", ""], ["1", "2", "many"], "aaa")
    assert {row: why.split()[0] for row, why in preparation.faults(wrong).items()} == {
        1: "'01/13/1970'",
        2: "'many'",
    }
    with pytest.raises(InputError, match=r"Row 1 .* 'c0' \(day first\)"):
        preparation(wrong)


def test_a_new_date_in_another_form_is_read_unless_its_order_is_open():
    preparation, _ = prepared(["1970-01-13", "1970-03-02"])
    assert preparation(cells(["2 Feb 1970", "February 3, 1970"]))[:, 0].tolist() == [32, 33]
    with pytest.raises(InputError, match=r"'02/03/1970' .* written as 2024-12-31"):
        preparation(cells(["02/03/1970"]))


def test_what_could_be_read_otherwise_is_said_and_a_mixture_is_a_fault():
    preparation, rows = prepared(["1,234", "5,678"], ["01/02/2020", "03/02/2020"], "xx")
    said = " ".join(preparation.reading(rows))
    assert "1,234 is taken to set the thousands apart" in said
    assert "They are read day first" in said
    assert "constant or with no common value: 'c2'" in said
    for column in (["1,234.5", "2,000.25", "1.234,5"], [*range(30), "3O"]):
        preparation, rows = prepared(column)
        assert list(preparation.faults(rows)) == [len(column) - 1]
    preparation, rows = prepared(["1,234", "5,678"], ["0,5", "1,25"])
    assert preparation(rows)[0, 0] == pytest.approx(1.234)
    preparation, rows = prepared([1, 2] * 30 + ["3+"] * 4, ["01234", "99501"] * 32)
    assert [column.type for column in preparation.columns] == ["category"] * 2


def test_an_id_is_told_from_a_measurement_a_date_and_a_text():
    rng = np.random.default_rng(0)
    sentences = [f"the parcel {n} came late" for n in range(200)]
    ids = [rng.permutation(200), [*range(100)] * 2, [f"{n:x}-K" for n in range(200)]]
    days = [date(2020, 1, 1) + timedelta(n) for n in range(200)]
    prices = np.sort(rng.choice(10**6, 200, replace=False))
    others = [rng.normal(size=200), prices, np.arange(200) % 24, days, sentences, "ab" * 100]
    assert [is_id("x", column) for column in cells(*ids).T] == [True] * len(ids)
    assert [is_id("x", column) for column in cells(*others).T] == [False] * len(others)
    assert is_id("customerID", cells(prices)[:, 0])
    assert is_free_text(sentences)
    assert not is_free_text(["Bank transfer by post", "Credit card on file"] * 50)


def test_nothing_that_one_row_alone_has_is_kept():
    rng = np.random.default_rng(0)
    amounts = np.append(rng.lognormal(size=299), 123456.7).astype(np.float32)
    notes = [f"called about bill {n}" for n in range(299)] + ["called about Zelenka"]
    preparation, rows = prepared(amounts, ["Oslo", "Rome"] * 149 + ["Vaduz"] * 2, notes)
    stored = json.dumps(preparation.known_from(rows, np.arange(300)).as_json())
    assert [word in stored for word in ("oslo", "bill", "vaduz", "zelenka")] == [1, 1, 0, 0]
    code = learned_code(np.repeat(preparation(rows), 5, axis=0), preparation.roles, 100, True)
    ramps = code.sources == 0
    points = np.append(code.starts[ramps], (code.starts + 1 / code.slopes)[ramps])
    assert ramps.sum() > 5
    assert not np.isin(points, amounts).any()
    assert points.max() < np.sort(amounts)[-2]
    assert knots(np.repeat([1, 2, 7], 10), 4).tolist() == [1, 2, 7]


def groups_of(labels, *columns, order=slice(None)):
    rows = Split(cells(*columns)[order], labels[order], input_kind="tables")
    return grouped(Dataset("", (), rows, rows.emptied(), rows.emptied()), "auto").train.units()


def test_copies_and_runs_stay_together_and_sorting_makes_no_groups():
    rng = np.random.default_rng(0)
    labels, kinds, noise = rng.integers(2, size=600), rng.choice([*"abc"], (3, 600)), rng.normal
    assert groups_of(labels, *kinds, order=np.lexsort([*kinds, labels])).max() == 599
    days = np.sort(rng.integers(900, size=600))
    dates, weather = np.datetime64("2020-01-01") + days, np.sin(days / 58) + noise(0, 0.2, (3, 600))
    assert groups_of(labels, dates, *weather, kinds[0]).max() == 599

    source = np.arange(600) // 20
    measured = 2 * noise(size=(6, 30))[:, source] + noise(size=(6, 600))
    runs = groups_of(source % 2, dates, *measured, kinds[0])
    assert np.mean(np.diff(runs)[np.diff(source) == 0] == 0) > 0.95
    assert runs.max() > 25
    source = rng.permutation(600) // 3
    measured = noise(size=(6, 200))[:, source] + noise(0, 0.001, (6, 600))
    copies = groups_of(labels[source], *measured, kinds[0, source])
    assert len(set(copies)) == len(set(zip(copies, source, strict=True))) == 200


def leaks(labels, *columns):
    preparation, rows = prepared(*columns)
    folds = deal_folds(labels, np.arange(len(labels)), 5)
    return {leak["column"]: leak["by"] for leak in leaks_among(preparation, rows, labels, folds)}


def test_a_column_that_gives_the_label_away_is_told_from_a_strong_one():
    rng = np.random.default_rng(0)
    labels, noise = (rng.random(600) < 0.3).astype(int), rng.normal(size=(3, 600))
    strong = labels * 3.6 + noise[:2]
    assert leaks(labels, *strong, np.where(rng.random(600) < 0.3, "", noise[2])) == {}
    some_gaps = np.where(labels & (rng.random(600) < 0.6), noise[2], "")
    nearly = np.where(labels ^ (rng.random(600) < 0.01), "closed", "open")
    found = leaks(labels, *strong, some_gaps, nearly, labels * (5 + noise[2]))
    assert found == {"c2": "gaps", "c3": "values", "c4": "values"}


def test_a_petal_is_no_leak():
    from sklearn.datasets import load_iris

    x, labels = load_iris(return_X_y=True)
    assert leaks(labels, *x.T) == {}
