"""What to do with probabilities: give a set of classes, abstain, or take the cheapest class."""
