from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import deserialize_built
from keras_mixcal.models.copying import fresh_inputs


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CalibratedClassifier(keras.Model):
    """A Functional model that returns calibrated probabilities. `mixcal.calibrate` makes one.

    Args:
        logits_model: Takes the inputs and returns uncalibrated logits.
        calibrator: Takes the logits and returns probabilities.
        class_names: One name for each class, kept in the saved file.
    """

    def __init__(
        self,
        logits_model: keras.Model,
        calibrator: keras.Layer,
        class_names: Sequence[str] | None = None,
        name: str = "calibrated",
    ) -> None:
        num_classes = max(logits_model.output_shape[-1], 2)
        if class_names is not None and len(class_names) != num_classes:
            raise InputError(
                f"The model has {num_classes} classes. Received: {len(class_names)} class names"
            )
        inputs = fresh_inputs(logits_model)
        # Stated, because Keras's augmentation layers act when `model(x)` leaves the mode open.
        outputs = calibrator(logits_model(inputs, training=False))
        super().__init__(inputs=inputs, outputs=outputs, name=name)
        self.logits_model = logits_model
        self.calibrator = calibrator
        self._class_names = None if class_names is None else tuple(map(str, class_names))

    @property
    def temperature(self) -> float:
        """What the logits are divided by."""
        return float(self.calibrator.temperature)

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, if names were given."""
        return None if self._class_names is None else list(self._class_names)

    def get_config(self) -> dict[str, Any]:
        return {
            "logits_model": keras.saving.serialize_keras_object(self.logits_model),
            "calibrator": keras.saving.serialize_keras_object(self.calibrator),
            "class_names": self.class_names,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**deserialize_built(config, custom_objects))
