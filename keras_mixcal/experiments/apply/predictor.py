"""Takes new inputs through a scorer, batch by batch. Nothing here needs Keras."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.calibrators.calibrator import CALIBRATOR_KINDS
from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.rule import DECISIONS, Decisions, Rule
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.decisions.unknown import too_few_for
from keras_mixcal.calibration.inputs import as_scores, require_count
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.csv_table import Table, write_csv
from keras_mixcal.data.kinds.base import InputKind, as_list, is_path
from keras_mixcal.data.kinds.table import NO_KIND
from keras_mixcal.data.predictions.new_scores import read_new_scores
from keras_mixcal.data.preparation import Preparation
from keras_mixcal.errors import InputError, advice, no_calibration_warnings, some_of
from keras_mixcal.experiments import store
from keras_mixcal.experiments.decision_settings import DecisionSettings
from keras_mixcal.files import written_whole


@dataclass(frozen=True)
class PredictionSettings(DecisionSettings):
    """What a user asks for. Each field is a flag of `mixcal-cli predict`."""

    target: Path
    top_k: int = 1
    image_size: int | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    class_order: Sequence[str] | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        require_count(self.top_k, "top_k")

    def without_decisions(self) -> Self:
        """Return the settings that say how to read the inputs and the outputs."""
        order = None if self.class_order is None else tuple(self.class_order)
        return replace(self, top_k=1, class_order=order, **asdict(DecisionSettings()))


@dataclass(frozen=True)
class Batch:
    """Some rows of the input.

    Attributes:
        errors: Why a row cannot be read, by its place among the `ids`. The other fields lack it.
        predicted: The class, where `scored` has only its confidence.
        inputs: What the model was given, before any scaling.
        groups: The name of each row's group, where the file declares groups.
    """

    ids: Sequence[str]
    scored: ModelOutputs | None
    errors: Mapping[int, str] = field(default_factory=dict)
    predicted: np.ndarray | None = None
    inputs: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def readable(self) -> list[str]:
        """The ids of the rows of `scored`."""
        return [name for at, name in enumerate(self.ids) if at not in self.errors]


class Predictor:
    """Reads new inputs for a scorer. Making one raises if the settings cannot be met.

    Attributes:
        kind: The kind of input that a model takes. Scores have none.
        column_names: The columns that a model takes.
        preparation: What makes numbers of its texts or cells.
        uses_cache: Whether a frozen backbone's features go through the cache on disk.
        reading: Sentences on how the inputs and the outputs are understood.
    """

    kind: InputKind = NO_KIND
    column_names: Sequence[str] | None = None
    preparation: Preparation | None = None
    uses_cache = True

    def __init__(self, scorer: Scorer, settings: PredictionSettings, reading: str) -> None:
        self.scorer = scorer
        self.settings = settings
        self.class_names = scorer.class_names
        self._policy = policy = settings.policy(self.class_names)
        scorer = self.scorer_for(policy)
        if policy.estimates_shares:  # the rule that counts is fitted once the shares are known
            with no_calibration_warnings():
                rule = Rule.fit(scorer.held_out(policy), replace(policy, class_shares=None))
        else:
            rule = scorer.rule(policy)
        self._outputs = list(rule.flagging(scorer.known).decisions)
        least = getattr(rule.decisions.get("abstain"), "least_confidence", None)
        if least and not (policy.estimates_shares and policy.max_error):
            reading += f" It abstains below a confidence of {least:.2%}."
        if scorer.known and not policy.unknown_rate:
            reading += f" {too_few_for(scorer.known, UNKNOWN_RATE)}"
        self.reading = advice(reading.strip())

    def files_in(self, places: Sequence[Path]) -> list[str]:
        """Return the files that some paths stand for, or raise if they cannot be inputs."""
        return list(map(str, places))

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """Yield the scored rows of files, or of inputs in memory, in order."""
        raise NotImplementedError

    def scorer_for(self, policy: Policy) -> Scorer:
        """Return the scorer, with all that a policy needs of the held-out rows."""
        return self.scorer

    def decide(self, inputs: Any, policy: Policy) -> Decisions:
        """Return the answers for all the inputs, under any policy."""
        scorer = self.scorer_for(policy)
        if not policy.estimates_shares:
            scorer.rule(policy)  # raises before the slow work
        return _decided(scorer, self.batches(inputs), policy)

    def predict(self, paths: Any) -> Iterator[dict[str, Any]]:
        """Yield a record for each row, in order. An unreadable row's has only an `error`."""
        return self.records(self.batches(paths))

    def records(self, batches: Iterable[Batch]) -> Iterator[dict[str, Any]]:
        """Yield the records of rows that are scored already."""
        # Shares are estimated from all the rows. Other policies answer each batch as it comes.
        parts = [batches] if self._policy.estimates_shares else ([batch] for batch in batches)
        for part in parts:
            yield from self._records(_decided(self.scorer, part, self._policy))

    def _records(self, decisions: Decisions) -> Iterator[dict[str, Any]]:
        answers = {output: getattr(decisions, DECISIONS[output].field) for output in self._outputs}
        if decisions.familiarity is not None:
            answers["familiarity"] = decisions.familiarity.round(6)
        for row, probs in enumerate(decisions.probabilities):
            if np.isnan(probs).any():
                cause = decisions.errors.get(row, "its values overflow in the model")
                yield {"path": decisions.ids[row], "error": cause}
                continue
            # One probability is the confidence of the predicted class, where no other is known.
            names = self.class_names if len(probs) > 1 else [decisions.classes[row]]
            order = np.argsort(-probs, kind="stable")
            likeliest = order[: self.settings.top_k]
            top = [{"class": names[k], "confidence": round(float(probs[k]), 6)} for k in likeliest]
            record: dict[str, Any] = {"path": decisions.ids[row], **top[0], "top": top}
            for output, by_row in answers.items():
                answer = by_row[row]
                if answer.ndim:  # whether each class is in
                    record[output] = [names[k] for k in order[answer[order]]]
                elif answer.dtype.kind == "i":
                    record[output] = names[answer]
                else:
                    record[output] = answer.item()
            yield record

    def write(self, out: Path, records: Iterable[dict[str, Any]]) -> None:
        """Write a CSV file with a column for each of the `top_k` classes and of the decisions."""
        header = ["path", "class", "confidence"]
        for rank in range(2, min(self.settings.top_k, len(self.class_names)) + 1):
            header += [f"class_{rank}", f"confidence_{rank}"]
        header += self._outputs
        if "unknown" in self._outputs:
            header.append("familiarity")
        header.append("error")
        out.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(out) as partial:
            write_csv(partial, header, (_cells(record, header) for record in records))


class ScorePredictor(Predictor):
    """Opens a folder from `calibrate`, and raises now if it cannot give what is asked for."""

    def __init__(self, settings: PredictionSettings, group_by: str | None = None) -> None:
        for name in ("image_size", "input_range", "bit_depth"):
            if getattr(settings, name) is not None:
                raise InputError(
                    f"{settings.target} takes scores, and no images. Leave out `{name}`."
                )
        self._group_by = group_by
        self._saved = saved = store.calibration.SavedCalibration(settings.target)
        words = CALIBRATOR_KINDS[saved.calibrator.method].words
        reading = (
            f"The classes are {some_of(saved.class_names, 12)}, and the calibrator is {words}."
        )
        super().__init__(saved, settings, reading)

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """A row of a file goes by its id; of several files, after the file's name."""
        inputs = as_list(inputs)
        if not (isinstance(inputs, list) and all(map(is_path, inputs))):
            yield from self._of_table(inputs)
            return
        for path in inputs:
            for batch in self._of_file(Path(path)):
                ids = [f"{path}: {name}" for name in batch.ids] if len(inputs) > 1 else batch.ids
                yield replace(batch, ids=ids)

    def _of_file(self, path: Path) -> Iterator[Batch]:
        asked = self.settings.from_logits, self.settings.class_order, self._group_by
        for rows in read_new_scores(path, self._saved.form, *asked):
            scored = self._saved.outputs(rows)
            yield Batch(rows.ids, scored, predicted=rows.predicted, groups=rows.groups)

    def _of_table(self, table: Any) -> Iterator[Batch]:
        """An array or a DataFrame is read as its file would be, with every check of that."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "inputs.csv")
            if any(isinstance(column, str) for column in getattr(table, "columns", ())):
                table.to_csv(path, index_label=None if "id" in table or table.index.name else "id")
            elif isinstance(table, Table):
                write_csv(path, table.header, (cells for _, cells in table.rows))
            else:
                path = Path(folder, "inputs.npz")
                np.savez(path, scores=self._as_rows(table))
            try:
                yield from self._of_file(path)
            except InputError as error:
                message = str(error).replace(str(path), "`inputs`")
                if "line " in message.lower():
                    message += " The first row of `inputs` counts as line 2."
                raise InputError(message) from None

    def _as_rows(self, values: Any) -> np.ndarray:
        try:
            scores = as_scores(values, "`inputs`")
        except (TypeError, ValueError) as error:
            raise InputError(f"Pass files, an array or a DataFrame of scores. {error}") from error
        is_one_row = np.ndim(values) == 1 and len(self.class_names) > 2  # of two, it is a column
        return scores.T if is_one_row else scores


def _cells(record: dict[str, Any], header: Sequence[str]) -> list[Any]:
    cells = dict(record)
    for rank, entry in enumerate(record.get("top", ()), 1):
        cells |= {f"{key}_{rank}": value for key, value in entry.items()}
    return [" | ".join(cell) if isinstance(cell, list) else cell for cell in map(cells.get, header)]


def _decided(scorer: Scorer, batches: Iterable[Batch], policy: Policy) -> Decisions:
    """A row that cannot be read keeps its place, so that no answer moves to another input."""
    ids: list[str] = []
    errors: dict[int, str] = {}
    scored, predicted = [], []
    for batch in batches:
        errors |= {len(ids) + at: cause for at, cause in batch.errors.items()}
        ids += batch.ids
        if batch.scored is not None:
            scored.append(replace(batch.scored, features=None))
        if batch.predicted is not None:
            predicted.append(batch.predicted)
    if not scored:
        no_rows = np.empty((0, len(scorer.class_names)))
        scored.append(ModelOutputs(no_rows, no_rows, np.empty(0)))
    is_read = np.isin(np.arange(len(ids)), list(errors), invert=True)
    decisions = scorer.decide(ModelOutputs.joined(scored, is_read), policy)
    if predicted:
        labels = np.concatenate(predicted)
        decisions = replace(decisions, labels=labels, classes=scorer.names_of(labels))
    return replace(decisions, ids=np.array(ids, object), errors=errors)
