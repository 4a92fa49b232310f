from .attacks.attack import Attack
from .attacks.attacker import Attacker, Outcome
from .attacks.auto_pgd import APGD
from .attacks.evaluation import evaluate_attacks
from .attacks.functions import RobustAccuracy, apgd, fgsm, pgd, square, strong
from .attacks.projected_descent import FGSM, PGD
from .attacks.square_search import Square
from .attacks.worst_case import Strong
from .corruptions.evaluation import evaluate_corruptions
from .corruptions.generation import corrupt
from .corruptions.sets import CORRUPTIONS, CorruptionSet, GeneratedCorruptions, load_corruptions
from .lambda_sweep import sweep_lambda
from .results import Findings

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
