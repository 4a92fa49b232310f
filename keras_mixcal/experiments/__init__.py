"""Recipes, the table of methods, and one run with its folder."""

from keras_mixcal.experiments.methods import METHODS, Method
from keras_mixcal.experiments.recipes import RECIPES, Recipe
from keras_mixcal.experiments.run import RunResult, execute_run
from keras_mixcal.experiments.run_plan import RunPlan, RunSettings, plan_run

__all__ = [
    "METHODS",
    "RECIPES",
    "Method",
    "Recipe",
    "RunPlan",
    "RunResult",
    "RunSettings",
    "execute_run",
    "plan_run",
]
