"""`label`, `fit --labels` and `audit`, one after the other."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.experiments import store
from support import read_csv, read_json, run_cli, write_transformer

pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")
QUICK = {"method": "erm", "epochs": 20, "verbose": False}


def printed(*words):
    result = run_cli(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def fill_in(file, label_of):
    rows = pd.DataFrame(read_csv(file))
    rows.assign(label=[label_of(row) for row in rows.itertuples()]).to_csv(file, index=False)
    return rows


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2)).round(4)
    queue = np.where(x[:, 0] + 0.4 * rng.normal(size=rows) > 0, "pay", "card")
    ids = [f"c{seed}-{n}" for n in range(rows)]
    return pd.DataFrame({"id": ids, "spent": x[:, 0], "age": x[:, 1], "queue": queue})


def test_hard_rows_of_a_table_train_but_no_claim_rests_on_them():
    first, pool = customers(80, 0), customers(400, 1)
    first.to_csv("data.csv", index=False)
    pd.concat([first, pool]).drop(columns="queue").to_csv("pool.csv", index=False)
    old = mixcal.fit("data.csv", "old", label_column="queue", **QUICK)
    asked = printed("label", "old", "pool.csv", "--count", 50, "--out", "one")
    assert [asked[key] for key in ("pool", "left_out", "unsure", "random")] == [480, 80, 40, 10]
    flags = "--method erm --epochs 20 --label-column queue --labels one/labels.csv"
    assert asked["next"] == f"mixcal-cli fit data.csv {flags}"
    header = ["path", "spent", "age", "suggested", "confidence", "chosen", "label", "drop"]
    assert list(read_csv("one/labels.csv")[0]) == header

    pool = pool.set_index("id")
    # Hard rows get a class that no other row has: any figure that saw them would show it.
    rows = fill_in(
        "one/labels.csv", lambda r: pool.queue[r.path] if r.chosen == "random" else "odd"
    )
    answers = old.predict(pool.loc[rows.path])
    assert list(rows.suggested) == list(answers.classes)
    confidence = rows.confidence.astype(float)
    np.testing.assert_allclose(confidence, answers.probabilities.max(axis=1), atol=1e-4)
    assert confidence[rows.chosen == "unsure"].mean() < confidence[rows.chosen == "random"].mean()

    new = mixcal.fit("data.csv", "new", label_column="queue", labels="one/labels.csv", **QUICK)
    ordinary = {*first.id, *rows.path[rows.chosen == "random"]}
    assert set(store.predictions.read(Path("new")).test.row_names) == ordinary
    assert len(new.model.label_probs) == new.metrics["test_rows"] == 90
    assert new.model.known.class_shares[new.class_names.index("odd")] == 0
    assert np.mean(new.predict(pool.loc[rows.path[rows.chosen == "unsure"]]).classes == "odd") > 0.5
    assert "--labels one/labels.csv" in read_json("new/config.json")["command"]

    again = printed("label", "new", "pool.csv", "--count", 1000, "--out", "two")
    assert {row["path"] for row in read_csv("two/labels.csv")} == set(pool.index) - set(rows.path)
    assert shlex.split(again["next"])[-3:] == ["one/labels.csv", "--labels", "two/labels.csv"]

    audited = printed("audit", "new", "--out", "audit")
    assert (audited["rows"], audited["checked_labels"]) == (130, 90)
    suspects = fill_in("audit/labels.csv", lambda row: row.suggested)
    assert list(suspects.path) == [row["path"] for row in audited["labels"]]
    assert list(suspects.labelled) == [row["label"] for row in audited["labels"]]
    files = shlex.split(audited["next"])[-3::2]
    data = mixcal.data.load_dataset("data.csv", label_column="queue", labels=files)
    assert f"audit/labels.csv adds 0 rows, corrects {len(suspects)} and drops 0." in data.reading


def test_photos_that_are_labelled_dropped_or_copies_are_not_asked_again():
    rng = np.random.default_rng(0)
    for path in [*(f"photos/{'ab'[n % 2]}/{n}" for n in range(20)), *map("pool/{}".format, "0123")]:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8))
        coarse.resize((64, 64), Image.Resampling.BICUBIC).save(f"{path}.png")
    Image.open("photos/a/0.png").resize((48, 48)).save("pool/of-the-data.jpg", quality=90)
    Image.open("pool/0.png").save("pool/of-the-pool.jpg", quality=90)
    Path("pool/broken.png").write_text("no image")
    Path("dropped.csv").write_text("path,label,drop\npool/1.png,,yes")
    Path("unfitted.csv").write_text("path,label\npool/2.png,a")
    model = write_transformer("dino")
    mixcal.fit("photos", "run", model=model, image_size=32, labels=["dropped.csv"], **QUICK)

    result = run_cli("label", "run", "pool", "--labels", "unfitted.csv", "--out", "out")
    assert "broken.png cannot be read" in result.stderr
    assert "Left out as labelled already, or as copies: 4." in result.stdout
    paths = [row["path"] for row in read_csv("out/labels.csv")]
    assert sorted(paths) == [str(Path("pool", name).resolve()) for name in ("0.png", "3.png")]
    assert Path("out/label.html").read_text(encoding="utf-8").count("data:image/png") == 2

    with pytest.raises(InputError, match="Every row of the pool is labelled already"):
        mixcal.experiments.label("run", "photos", "none")
    assert not Path("none").exists()
    assert "never overwrites" in run_cli("label", "run", "pool", "--out", "out").stderr


def test_vectors_are_asked_for_and_reviewed_by_their_numbers():
    rng = np.random.default_rng(0)
    x, pool = rng.normal(size=(2, 60, 4)).astype(np.float32)
    y = (x[:, 0] > 0).astype(int)
    wrong = int(x[:, 0].argmax())
    y[wrong] = 0
    np.savez("data.npz", x_train=x, y_train=y)
    np.savez("pool.npz", x=pool, group=np.arange(60) // 2)
    mixcal.fit("data.npz", "old", **QUICK)
    printed("label", "old", "pool.npz", "--count", 10, "--out", "one")
    rows = fill_in("one/labels.csv", lambda row: row.suggested)
    places = [int(path.rpartition("[")[2][:-1]) for path in rows.path]
    assert list(rows.group) == [str(place // 2) for place in places]
    printed("audit", "old", "--out", "audit")
    assert fill_in("audit/labels.csv", lambda row: row.suggested).path[0] == f"row {wrong}"
    files = ["one/labels.csv", "audit/labels.csv"]
    data = mixcal.data.load_dataset("data.npz", labels=files, cross_fitted=True)
    by_name = dict(zip(data.train.names, data.train.inputs, strict=True))
    np.testing.assert_array_equal([by_name[path] for path in rows.path], pool[places])
    assert data.train.labels[data.train.names == f"row {wrong}"] == 1
