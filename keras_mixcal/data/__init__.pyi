from .class_tables import load_class_shares as load_class_shares
from .class_tables import load_costs as load_costs
from .dataset import Dataset as Dataset
from .dataset import Split as Split
from .epoch_batches import EpochBatches as EpochBatches
from .predictions.readers import load_predictions as load_predictions
from .readers import load_dataset as load_dataset
from .summary import data_warnings as data_warnings
