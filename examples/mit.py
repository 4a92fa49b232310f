"""Train a convolutional network with MIT-A, save it halfway, and go on from the file."""

import keras

import keras_mixcal as mixcal

keras.utils.set_random_seed(0)
digits = mixcal.data.load_dataset("digits")
train, validation, test = digits.train, digits.validation, digits.test

base = keras.Sequential(
    [
        keras.Input(digits.image_shape),
        keras.layers.Rescaling(1 / 16),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="stem"),
        keras.layers.Conv2D(32, 3, strides=2, activation="relu", name="down"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model = mixcal.MixupInferenceTraining(base)  # cuts=None would be MIT-L
print("Decoupling after:", ", ".join(model.cuts))
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(train.images, train.labels, epochs=4, verbose=0)
model.save("halfway.keras")

model = keras.saving.load_model("halfway.keras")
model.fit(train.images, train.labels, initial_epoch=4, epochs=8, verbose=0)

calibrated = mixcal.calibrate(model, validation.images, validation.labels)
probs = calibrated.predict(test.images, verbose=0)
print(
    f"accuracy {mixcal.calibration.accuracy(test.labels, probs):.1%}, "
    f"calibrated ECE {mixcal.calibration.ece(test.labels, probs):.1%}, "
    f"temperature {calibrated.temperature:.2f}"
)
