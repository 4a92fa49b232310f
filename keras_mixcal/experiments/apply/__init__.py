"""A finished model at work: predicting and exporting."""
