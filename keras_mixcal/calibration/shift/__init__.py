"""Whether inputs are like the known ones: one at a time, and as a batch."""
