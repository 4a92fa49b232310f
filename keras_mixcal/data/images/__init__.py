"""Reads images from folders, tables of paths and published data sets."""
