"""Works on a user's model: cuts it into stages, finds its head, conditions it on λ and folds it."""
