"""Recipes, the table of methods, one run, studies over many, and evaluations of saved work."""

from keras_mixcal.experiments.comparing import Comparison
from keras_mixcal.experiments.evaluation_settings import EvaluationSettings
from keras_mixcal.experiments.file_calibration import calibrate_file
from keras_mixcal.experiments.methods import METHODS, Method
from keras_mixcal.experiments.recipes import RECIPES, Recipe
from keras_mixcal.experiments.reproducing import EXPERIMENTS, Reproduction, ReproductionSettings
from keras_mixcal.experiments.run import RunResult, execute_run
from keras_mixcal.experiments.run_plan import RunPlan, RunSettings, plan_run
from keras_mixcal.experiments.saved_evaluation import (
    EvaluationResult,
    evaluate_saved,
)

__all__ = [
    "EXPERIMENTS",
    "METHODS",
    "RECIPES",
    "Comparison",
    "EvaluationResult",
    "EvaluationSettings",
    "Method",
    "Recipe",
    "Reproduction",
    "ReproductionSettings",
    "RunPlan",
    "RunResult",
    "RunSettings",
    "calibrate_file",
    "evaluate_saved",
    "execute_run",
    "plan_run",
]
