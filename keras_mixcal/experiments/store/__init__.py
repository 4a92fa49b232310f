"""A run's folder. Each of its files has one module that names, writes and reads it."""
