"""Finds the rows that resemble each other: copies, runs of vectors, and scenes."""
