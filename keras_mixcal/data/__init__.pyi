from .dataset import ImageDataset, Split
from .epoch_batches import EpochBatches
from .predictions.readers import load_predictions
from .readers import load_dataset
from .summary import data_warnings

__all__ = [
    "EpochBatches",
    "ImageDataset",
    "Split",
    "data_warnings",
    "load_dataset",
    "load_predictions",
]
