"""What to do with probabilities: give a set of classes, or abstain."""
