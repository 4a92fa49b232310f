"""The program `mixcal-cli`. It parses and prints; `keras_mixcal` does the work."""
