"""Recipes, the table of methods, one run, studies over many, and evaluations of saved work."""

from keras_mixcal.experiments.comparing import Comparison
from keras_mixcal.experiments.evaluation_settings import EvaluationSettings
from keras_mixcal.experiments.file_calibration import calibrate_file
from keras_mixcal.experiments.file_prediction import FilePredictor, PredictionSettings
from keras_mixcal.experiments.methods import METHODS, Method
from keras_mixcal.experiments.recipes import RECIPES, Recipe
from keras_mixcal.experiments.reproducing import EXPERIMENTS, Reproduction, ReproductionSettings
from keras_mixcal.experiments.run import RunResult, assist_run, execute_run
from keras_mixcal.experiments.run_plan import RunPlan, plan_run
from keras_mixcal.experiments.run_settings import RunSettings
from keras_mixcal.experiments.saved_evaluation import (
    EvaluationResult,
    evaluate_saved,
)
from keras_mixcal.experiments.saved_export import export_saved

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
