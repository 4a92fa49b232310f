"""The commands that a verdict's findings name."""

import re
import shlex
from pathlib import Path

from keras_mixcal.calibration.findings import CALIBRATOR, IN_PYTHON, PURE_ALPHA, RATE, Commands
from keras_mixcal.experiments import store

_DECIDE = "--coverage 0.9 --per-class"


def after(command: str, folder: Path) -> Commands:
    """Return the next steps for a folder that any `command` has written."""
    _, name, source, *_ = shlex.split(command)
    if name == "fit":
        return after_fit(command, folder)
    if name == "calibrate":
        return after_calibrate(command, Path(source), folder)
    return after_evaluate(command, folder, folder)


def after_calibrate(command: str, file: Path, out: Path | None) -> Commands:
    """Return the next steps for a file of scores, which `command` has calibrated."""
    again = _without(command, "method|objective")
    folder = shlex.quote(str(out or "calibrated"))
    other = f" --out {shlex.quote(f'{out}-again')}" if out else ""
    saved = "" if out else f"{command} --out {folder} && "
    more = _with_more_rows(command)
    return Commands(
        calibrate=f"{again} --method {CALIBRATOR}{other}",
        evaluate=more,
        decide=f"{saved}mixcal-cli predict {folder} {shlex.quote(str(file))} {_DECIDE}",
        again=command,
        refit=more,
        abstain=saved + _abstaining(out or Path("calibrated")),
    )


def after_fit(command: str, folder: Path) -> Commands:
    """Return the next steps for a run."""
    run = shlex.quote(str(folder))
    # Purer blends do not mend the heads of `transfer`.
    alpha = re.search(r" --method lambda --recipe (?!transfer).* --alpha (\S+)", command)
    mixes_much = alpha is not None and float(alpha[1]) > PURE_ALPHA
    return Commands(
        calibrate=f"{_without(command, 'calibrator|objective')} --calibrator {CALIBRATOR}",
        evaluate=f"mixcal-cli evaluate {run} --data NEW-DATA",
        decide=f"mixcal-cli evaluate {run} {_DECIDE}",
        again=command,
        refit=_with_more_rows(command),
        abstain=_abstaining(folder),
        mix_less=f"{_without(command, 'alpha')} --alpha {PURE_ALPHA}" if mixes_much else None,
    )


def after_evaluate(
    command: str, target: Path, scored: Path | None, shipped: Path | None = None
) -> Commands:
    """Return the next steps for a model or folder. `scored` keeps its predictions on new data.

    `shipped` is the model or folder from which `predict` takes the thresholds that were scored.
    """
    saved = shlex.quote(str((scored or target) / store.predictions.NAME))
    more = f"evaluate {shlex.quote(str(target))} --data NEW-DATA"
    if store.calibration.is_one(target):
        more = "calibrate NEW-SCORES"
    config = store.config.read(target) if (target / store.config.NAME).is_file() else {}
    made_by = config.get("command", "")
    calibrate = f"mixcal-cli calibrate {saved} --method {CALIBRATOR}"
    if scored is None and "recipe" in config and store.config.fitted_on(target):
        calibrate = after_fit(made_by, target).calibrate
    elif scored is None and target.is_file():  # one of several, whose predictions are not kept
        calibrate = IN_PYTHON.calibrate
    # Evaluating again fits nothing, and changes none of the predictions that a folder keeps.
    was_fitted = made_by.startswith(("mixcal-cli fit ", "mixcal-cli calibrate "))
    return Commands(
        calibrate=calibrate,
        evaluate=f"mixcal-cli {more}",
        decide=f"{_without(command, 'coverage')} {_DECIDE}",
        again=made_by if was_fitted and scored is None else command,
        refit=_with_more_rows(made_by) if was_fitted else IN_PYTHON.refit,
        abstain=_abstaining(shipped) if shipped else IN_PYTHON.abstain,
    )


def _abstaining(target: Path) -> str:
    return f"mixcal-cli predict {shlex.quote(str(target))} NEW-INPUTS --max-error {RATE}"


def _with_more_rows(command: str) -> str:
    """Return a `fit` or `calibrate` command with a placeholder for its data."""
    program, name, _, *flags = shlex.split(command)
    return shlex.join([program, name, "MORE-DATA" if name == "fit" else "MORE-SCORES", *flags])


def _without(command: str, flags: str) -> str:
    return re.sub(rf" --({flags}) \S+", "", command)
