"""The small models that learn from features, and the cross-fitting that chooses among them."""
