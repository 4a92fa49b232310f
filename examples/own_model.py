"""Train your own model with mixup: a table of measurements, one sigmoid unit, unequal classes."""

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import keras_mixcal as mixcal

keras.utils.set_random_seed(0)
x, y = load_breast_cancer(return_X_y=True)
x, x_test, y, y_test = train_test_split(x, y, test_size=0.25, stratify=y)
x, x_val, y, y_val = train_test_split(x, y, test_size=0.3, stratify=y)

standardise = keras.layers.Normalization()
standardise.adapt(x)
base = keras.Sequential(
    [
        keras.Input((30,)),
        standardise,
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)

# The wrapper takes the loss, optimiser, metrics and callbacks that `base` would.
model = mixcal.MixupTraining(base, alpha=1.0)
model.compile(
    optimizer=keras.optimizers.Adam(3e-3),
    loss="binary_crossentropy",
    metrics=["accuracy", mixcal.metrics.ExpectedCalibrationError()],
)
stop_early = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
model.fit(x, y, epochs=20, validation_data=(x_val, y_val), callbacks=[stop_early], verbose=0)

mixcal.calibrate(model, x_val, y_val, class_names=["malignant", "benign"]).save("model.keras")

# Wherever `keras_mixcal` is imported, the file opens like any other.
calibrated = keras.saving.load_model("model.keras")
for name, classifier in (("raw", model), ("calibrated", calibrated)):
    probs = classifier.predict(x_test, verbose=0)
    accuracy, ece = (
        mixcal.calibration.accuracy(y_test, probs),
        mixcal.calibration.ece(y_test, probs),
    )
    print(f"{name:>10}: accuracy {accuracy:.1%}, ECE {ece:.1%}")
