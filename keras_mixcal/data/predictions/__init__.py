"""Reads files of anybody's logits, probabilities or confidences."""
