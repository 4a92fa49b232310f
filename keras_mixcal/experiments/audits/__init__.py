"""Audits: the suspect labels, near-duplicates and outliers of some data."""
