"""Scores saved models and files of predictions."""
