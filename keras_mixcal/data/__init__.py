"""Every source of images becomes one kind of data set, and every file of predictions another."""

from keras_mixcal.data.dataset import ImageDataset, Split
from keras_mixcal.data.epoch_batches import EpochBatches
from keras_mixcal.data.prediction_sources import load_predictions
from keras_mixcal.data.sources import load_dataset
from keras_mixcal.data.summary import data_warnings

__all__ = [
    "EpochBatches",
    "ImageDataset",
    "Split",
    "data_warnings",
    "load_dataset",
    "load_predictions",
]
