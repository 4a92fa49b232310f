"""Compare mixup with λ-mixup, which is told how much each row was mixed."""

import keras

import keras_mixcal as mixcal

digits = mixcal.data.load_dataset("digits")
train, test = digits.train, digits.test

for wrapper in (mixcal.MixupTraining, mixcal.LambdaMixupTraining):
    keras.utils.set_random_seed(0)
    base = keras.Sequential(
        [
            keras.Input(digits.image_shape),
            keras.layers.Rescaling(1 / 16),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(10),
        ]
    )
    model = wrapper(base)
    model.compile(keras.optimizers.Adam(0.01))  # cross-entropy, accuracy and ECE by default
    model.fit(train.images, train.labels, batch_size=64, epochs=15, verbose=0)
    scores = model.evaluate(test.images, test.labels, return_dict=True, verbose=0)
    print(f"{wrapper.__name__:>19}: accuracy {scores['accuracy']:.1%}, raw ECE {scores['ece']:.1%}")

print("Conditioned on λ:", ", ".join(model.conditioned_layers))
mixcal.calibrate(model, digits.validation.images, digits.validation.labels).save("model.keras")
