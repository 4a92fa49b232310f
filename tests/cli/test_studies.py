"""`compare` and `reproduce`."""

import json
import re
import shlex
import statistics
from pathlib import Path

import filelock
import keras
import numpy as np
import pytest

from keras_mixcal import models
from keras_mixcal.experiments import EXPERIMENTS, machine
from keras_mixcal.experiments.studies import run_time, study
from support import read_csv, read_json, run_cli

pytestmark = pytest.mark.usefixtures("undrawn_reports", "in_empty_folder")


@pytest.fixture
def _quick_network(monkeypatch):
    """Compiling a ResNet would be most of each run."""

    def network(shape, classes, preprocessing):
        layers = [keras.layers.Flatten(), keras.layers.Dense(classes)]
        return keras.Sequential([keras.Input(shape), *preprocessing[-1:], *layers])

    for name in models.NETWORKS:
        monkeypatch.setitem(models.NETWORKS, name, network)


def as_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def figures_of(pattern, key):
    return [
        read_json(path)["test"][key]
        for path in sorted(Path().glob(f"s/runs/{pattern}/metrics.json"))
    ]


@pytest.mark.usefixtures("_quick_network")
@pytest.mark.slow
def test_a_study_outlives_a_failed_run_and_an_interruption_and_repeats_no_run(monkeypatch):
    command = [
        "compare",
        "digits",
        "--methods",
        "erm,mixup:alpha=0.1",
        "--seeds",
        2,
        "--epochs",
        1,
        "--out",
        "s",
    ]
    execute, started = study.execute_run, []
    faults = {2: FloatingPointError("It diverged."), 5: KeyboardInterrupt()}

    def faulty(plan, folder, callbacks, resume):
        started.append((plan.settings.method, plan.settings.seed))
        if len(started) in faults:
            folder.mkdir(parents=True)
            (folder / "config.json").write_text("{")
            raise faults[len(started)]
        return execute(plan, folder, callbacks, resume)

    monkeypatch.setattr(study, "execute_run", faulty)
    failed = run_cli(*command)
    assert (failed.exit_code, "seed 0 failed, and is left out: It diverged." in failed.stdout) == (
        1,
        True,
    )
    assert [row["seeds"] for row in read_csv("s/comparison.csv")] == ["2", "1"]
    assert run_cli(*command).exit_code == 1
    planned = as_json(*command, "--dry-run")["runs"]
    assert [run["finished"] for run in planned] == [True, True, False, True]

    result = as_json(*command)
    assert started[4:] == [("mixup", 0)] * 2
    assert len(list(Path("s/runs").iterdir())) == 4
    errors = figures_of("mixup*", "calibrated_ece")
    expected = {"mean": statistics.fmean(errors), "sd": statistics.stdev(errors), "values": errors}
    assert result["rows"][1]["calibrated ECE"] == expected
    configs = [read_json(path) for path in Path().glob("s/runs/*/config.json")]
    assert len({(str(c["recipe"]), c["data"]["sha256"]) for c in configs}) == 1
    assert as_json(*shlex.split(result["command"])[1:])["rows"] == result["rows"]
    assert len(started) == 6
    with filelock.FileLock("s/.lock"):
        assert "Another process" in run_cli(*command).stderr


@pytest.mark.usefixtures("_quick_network")
@pytest.mark.slow
def test_experiments_share_runs_and_the_papers_protocol_is_labelled():
    shared = ["--data", "digits", "--seeds", 1, "--epochs", 3, "--out", "s"]
    (best,) = as_json("reproduce", "lambda-table1", "--protocol", "paper", *shared)
    (history,) = map(read_csv, Path().glob("s/runs/lambda*/history.csv"))
    by_epoch = [float(row["test_accuracy"]) for row in history]
    assert (best["rows"][2]["accuracy"]["mean"], by_epoch[-1]) == (
        max(by_epoch),
        *figures_of("lambda*", "accuracy"),
    )
    assert "by the paper's protocol" in best["title"]
    assert best["rows"][2]["paper's accuracy"]["mean"] == pytest.approx(0.9606)
    assert any(
        "network compact (preact-resnet18); epochs 3 (200)" in note for note in best["notes"]
    )

    (final,) = as_json("reproduce", "lambda-table2", *shared)
    assert len(list(Path("s/runs").iterdir())) == 3
    assert final["rows"][0]["raw ECE, equal-mass"]["values"] == figures_of("mixup*", "ece_mass")
    assert "protocol" not in final["title"]


@pytest.mark.usefixtures("_quick_network")
@pytest.mark.slow
def test_a_dry_run_lists_each_run_once_with_the_papers_networks_and_writes_nothing(monkeypatch):
    monkeypatch.setattr(run_time, "_TIMED_SECONDS", 0.01)
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(machine, "compute_capability", lambda: 9)
    asked = ["mit-table1", "mit-table3", "--data", "digits", "--recipe", "paper", "--side-seeds", 1]
    planned = as_json("reproduce", *asked, "--dry-run")
    assert len(planned["runs"]) == 4 * (3 + 1 + 1 + 3)
    assert planned["runs"][-1]["run"] == "mixup, resnet152, seed 2"
    assert planned["seconds"] == pytest.approx(sum(run["seconds"] for run in planned["runs"]))
    assert list(Path().iterdir()) == []
    assert list(as_json("reproduce")) == list(EXPERIMENTS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare digits --methods erm,mixdown", "Unknown method 'mixdown'"),
        ("compare digits --methods mit-a:alpha=2,margin=0", "Options follow a colon"),
        ("compare digits --methods mixup:margin=0", "has no option 'margin'. It has: alpha"),
        ("compare digits --methods mixup:alpha=big", "such as alpha=1.0"),
        ("compare digits --methods erm,mixup:alpha=-1", "`alpha` must be"),
        ("compare digits --methods mixup,mixup:alpha=1", "are the same"),
        ("compare digits --model resnet", "Unknown model"),
        ("compare digits --out .", "is not empty"),
        ("reproduce table9", "Choose from: lambda-table1"),
        ("reproduce mit-table1 --attack strong", "no.* use for --attack"),
        ("reproduce lambda-table4 --data floats.npz", "need 8-bit pixels"),
        ("reproduce lambda-table4 --data digits --corruptions nowhere", "no folder nowhere"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(arguments, message):
    np.savez("floats.npz", x_train=np.full((40, 4, 4), 0.5), y_train=np.arange(40) % 2)
    result = run_cli(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert re.search(message, result.stderr, re.IGNORECASE)
    assert list(Path().iterdir()) == [Path("floats.npz")]


@pytest.mark.slow
@pytest.mark.usefixtures("_quick_network")
def test_every_experiment_runs_end_to_end():
    small = ["--train-size", 128, "--validation-size", 60, "--limit", 16]
    results = as_json(
        "reproduce", "all", "--data", "digits", "--seeds", 1, "--epochs", 2, *small, "--out", "s"
    )
    assert [Path(result["folder"]).name for result in results] == list(EXPERIMENTS)
    assert len(list(Path("s/runs").iterdir())) == 21  # the 11 of Table 4, two more, and eight αs
    for result in results:
        ours = [cell for row in result["rows"] for key, cell in row.items() if "paper" not in key]
        assert None not in ours, result["title"]
        files = {path.name for path in Path(result["folder"]).iterdir()}
        assert {"table.csv", "table.md", "table.tex", "report.html"} <= files
        assert "Figure" not in result["title"] or any(name.endswith(".png") for name in files)
    (run,) = Path().glob("s/runs/mixup-seed0*")
    table3 = read_json("s/mit-table3/table.json")["rows"]
    assert table3[0]["accuracy"]["mean"] == read_json(run / "metrics.json")["test"]["accuracy"]
    mixed = as_json("evaluate", run, "--inference", "mi-o:2", "--out", "mixed")
    assert mixed["calibrator"]["rows"] == 60
    assert [path.name for path in Path("mixed").glob("*.keras")] == [
        "model-with-training-rows.keras"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mixup-dt", "manifold"])
def test_the_baselines_that_need_the_data_or_our_networks_stages_learn_digits(method):
    short = ["--epochs", 10, "--validate-every", 10]  # a third of the recipe
    assert as_json("fit", "digits", "--method", method, *short)["test"]["accuracy"] > 0.9
