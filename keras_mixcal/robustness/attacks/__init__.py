"""Adversarial attacks, as hooks on one loop."""

ATTACKS = ("fgsm", "pgd", "strong")  # what `evaluate_attacks` takes by name
