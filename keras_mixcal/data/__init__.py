"""Every source of images becomes one kind of data set, and every file of predictions another."""

from keras_mixcal.data.dataset import ImageDataset, Split
from keras_mixcal.data.sources import load_dataset, load_predictions

__all__ = ["ImageDataset", "Split", "load_dataset", "load_predictions"]
