"""The words that users' headings, arrays and folders have for a label, a part, a group and so on.

Each word is spelled as `heading_key` gives it. Where a file has several, the earlier is preferred.
"""

import re

# The class of a row that is to be trained on.
LABEL = (
    *("label", "labels", "class", "class_name", "category", "target", "y"),
    *("true_label", "true_class", "ground_truth", "truth", "y_true", "actual"),
)
LABEL_OF_A_TEXT = ("intent", "sentiment", "topic", "label_text", "label_name")
TEXT = ("text", "texts", "message", "sentence", "utterance", "review", "tweet", "body", "content")
# Beside a model's scores, `class` may be its answer and `category` the kind of question.
TRUE_LABEL = (
    *("label", "labels", "y", "y_true", "true_label", "target", "targets", "true_class", "truth"),
    *("ground_truth", "actual", "class", "true_labels", "label_id", "label_ids", "y_test", "true"),
    *("actual_label", "actual_class", "groundtruth", "gt", "gold", "gold_label", "obs", "observed"),
)
# Whether the model's answer was right, where a file has no classes.
GRADE = ("correct", "is_correct", "was_correct", "correctness", "right", "is_right", "hit")
PREDICTED = (
    *("predicted", "predicted_label", "predicted_class", "pred_label", "pred_class", "predict"),
    *("prediction_label", "predicted_labels", "pred_labels", "scored_labels", "label_pred"),
    *("y_pred", "y_hat", "yhat", "prediction", "predictions", "pred", "preds", "response"),
)
LOGIT = ("logits", "logit")
PROBABILITY = ("probabilities", "probability", "probas", "proba", "probs", "prob")
CONFIDENCE = ("confidences", "confidence", "conf")
SCORE = (  # logits or probabilities
    *("scores", "score", "outputs", "output", "risk", "predictions", "prediction", "preds"),
    *("pred", "predicted", "predict", "yhat", "y_hat", "response"),
)
PATH = (
    *("path", "filepath", "file_path", "image_path", "img_path", "paths", "filepaths"),
    *("file", "filename", "file_name", "image_name", "image", "img", "image_id", "id"),
)
ROW_NAME = ("id", "path", "file", "filename", "file_name", "image", "image_id", "sample_id")
ID = re.compile(r"(?!group_id)(.*_|customer|user|passenger|client|row|record|order|uu)?id")
GROUP = ("group", "groups", "group_id")
SPLIT = ("split", "set", "subset", "part", "partition")
PLAIN_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What a whole cell of a split, or a word of an array's name, may say.
PARTS = PLAIN_PARTS | dict.fromkeys(("cal", "calib", "calibration"), "validation")
# What may stand within a longer name. Held-out rows are the test part if there is no other.
PARTS_WITHIN = {
    **PLAIN_PARTS,
    **dict.fromkeys(("validate", "validating", "calib", "calibration"), "validation"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), "held-out"),
}
TRUTH = {
    **dict.fromkeys(("true", "1", "1.0", "1,0", "yes", "t", "y", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "0", "0.0", "0,0", "no", "f", "n", "falsch", "faux", ""), False),
}


def heading_key(heading: str) -> str:
    """Return a heading in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")
