"""Labelling: which rows of a pool to put before a person."""
