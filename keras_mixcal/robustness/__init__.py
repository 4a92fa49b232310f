"""Attacks and corruptions: how a model holds up on inputs unlike those it was trained on."""

from keras_mixcal.data.cifar_c import KINDS as CORRUPTIONS
from keras_mixcal.metrics import RobustAccuracy
from keras_mixcal.robustness.attack import Attack
from keras_mixcal.robustness.attack_evaluation import evaluate_attacks
from keras_mixcal.robustness.attacker import Attacker, Outcome
from keras_mixcal.robustness.auto_pgd import APGD
from keras_mixcal.robustness.corruption_evaluation import evaluate_corruptions
from keras_mixcal.robustness.corruption_sets import (
    CorruptionSet,
    GeneratedCorruptions,
    load_corruptions,
)
from keras_mixcal.robustness.functions import apgd, fgsm, pgd, square, strong
from keras_mixcal.robustness.generation import corrupt
from keras_mixcal.robustness.lambda_sweep import sweep_lambda
from keras_mixcal.robustness.projected_descent import FGSM, PGD
from keras_mixcal.robustness.results import Findings
from keras_mixcal.robustness.square_search import Square
from keras_mixcal.robustness.worst_case import Strong

__all__ = [
    "APGD",
    "CORRUPTIONS",
    "FGSM",
    "PGD",
    "Attack",
    "Attacker",
    "CorruptionSet",
    "Findings",
    "GeneratedCorruptions",
    "Outcome",
    "RobustAccuracy",
    "Square",
    "Strong",
    "apgd",
    "corrupt",
    "evaluate_attacks",
    "evaluate_corruptions",
    "fgsm",
    "load_corruptions",
    "pgd",
    "square",
    "strong",
    "sweep_lambda",
]
