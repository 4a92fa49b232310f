from .apply.export import export_saved
from .apply.prediction import FilePredictor, PredictionSettings
from .evaluate.prediction_files import calibrate_file
from .evaluate.saved_models import EvaluationResult, evaluate_saved
from .evaluate.settings import EvaluationSettings
from .fit.methods import METHODS, Method
from .fit.plan import RunPlan, plan_run
from .fit.recipes import RECIPES, Recipe
from .fit.run import RunResult, assist_run, execute_run
from .fit.settings import RunSettings
from .papers.reproducing import EXPERIMENTS, Reproduction, ReproductionSettings
from .studies.comparing import Comparison

__all__ = [
    "EXPERIMENTS",
    "METHODS",
    "RECIPES",
    "Comparison",
    "EvaluationResult",
    "EvaluationSettings",
    "FilePredictor",
    "Method",
    "PredictionSettings",
    "Recipe",
    "Reproduction",
    "ReproductionSettings",
    "RunPlan",
    "RunResult",
    "RunSettings",
    "assist_run",
    "calibrate_file",
    "evaluate_saved",
    "execute_run",
    "export_saved",
    "plan_run",
]
