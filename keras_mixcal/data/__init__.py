"""Every source of images becomes one kind of data set."""

from keras_mixcal.data.dataset import ImageDataset, Split
from keras_mixcal.data.sources import load_dataset

__all__ = ["ImageDataset", "Split", "load_dataset"]
