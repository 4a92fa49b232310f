"""Compares the attacks with Foolbox's PGD, and with ART's APGD and Square, on one model.

    python benchmarks/attack_agreement.py runs/cifar10-mixup/model.keras cifar10.npz --eps 1

The model takes pixels from 0 to 255. Every library attacks the same uncalibrated logits, and the
model itself scores what each returns. The backend is TensorFlow or torch.
"""

import argparse
import statistics
import time

import keras
import numpy as np
from keras import ops

import keras_mixcal as mixcal
from keras_mixcal import robustness
from keras_mixcal.experiments.machine import describe_machine
from keras_mixcal.robustness.rows import gather

PIXELS = (0, 255)
BATCH = 128
ON_TORCH = keras.backend.backend() == "torch"


def peer_function(model):
    """The peers get a compiled model too, where the backend has one."""
    if ON_TORCH:
        return model.eval()
    import tensorflow as tf

    compiled = tf.function(lambda x: model(x, training=False), reduce_retracing=True)
    return lambda x, training=False: compiled(tf.convert_to_tensor(x))


def foolbox_pgd(model, x, y, eps):
    import foolbox

    wrap = foolbox.PyTorchModel if ON_TORCH else foolbox.TensorFlowModel
    target = wrap(peer_function(model), PIXELS)
    attack = foolbox.attacks.LinfPGD(abs_stepsize=eps / 4, steps=10)
    batches = (
        (ops.convert_to_tensor(x[i : i + BATCH]), ops.convert_to_tensor(y[i : i + BATCH], "int64"))
        for i in range(0, len(x), BATCH)
    )
    parts = [attack(target, *batch, epsilons=eps)[1] for batch in batches]
    return np.concatenate([ops.convert_to_numpy(part) for part in parts])


def art_classifier(model):
    from art.estimators import classification

    shared = {
        "nb_classes": model.output_shape[-1],
        "input_shape": model.input_shape[1:],
        "clip_values": PIXELS,
        "channels_first": False,
    }
    if not ON_TORCH:
        return classification.TensorFlowV2Classifier(peer_function(model), **shared)
    import torch

    return classification.PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), **shared)


def art_apgd(model, x, y, eps):
    from art.attacks.evasion import AutoProjectedGradientDescent

    return AutoProjectedGradientDescent(
        art_classifier(model),
        eps=eps,
        eps_step=2 * eps,
        max_iter=100,
        nb_random_init=1,
        batch_size=BATCH,
        loss_type="cross_entropy",
        verbose=False,
    ).generate(x, y)


def art_square(model, x, y, eps, queries):
    from art.attacks.evasion import SquareAttack

    attack = SquareAttack(
        art_classifier(model), max_iter=queries, eps=eps, batch_size=BATCH, verbose=False
    )
    return attack.generate(x, y)


def compare(title, attacks, model, x, y, eps, turns):
    """Each call starts from the model, so the times include tracing and compiling."""
    seconds, left = {name: [] for name in attacks}, {}
    for _ in range(turns):
        for name, attack in attacks.items():
            started = time.perf_counter()
            changed = attack(model, x, y, eps)
            seconds[name].append(time.perf_counter() - started)
            if np.abs(changed - x).max() > eps + 1e-3:
                raise SystemExit(f"{name} left the ball.")
            left[name] = np.mean(model.predict(changed, BATCH, verbose=0).argmax(axis=1) == y)
    for name in attacks:
        took = statistics.median(seconds[name])
        print(f"{title:8}{name:14}{len(x):6} images{left[name]:8.1%} left{took:9.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a model.keras from `mixcal-cli fit`")
    parser.add_argument("data", help="the data that it was fitted on")
    parser.add_argument("--eps", type=float, default=1.0)
    parser.add_argument("--queries", type=int, default=5000)
    parser.add_argument("--only", choices=("pgd", "apgd", "square"), nargs="+")
    arguments = parser.parse_args()

    keras.utils.set_random_seed(0)
    model = keras.saving.load_model(arguments.model).logits_model
    test = mixcal.data.load_dataset(arguments.data).test
    ours = {"value_range": PIXELS, "from_logits": True, "batch_size": BATCH}
    queries = arguments.queries
    contests = {
        "pgd": {
            "keras_mixcal": lambda *given: robustness.pgd(*given, given[-1] / 4, **ours),
            "Foolbox": foolbox_pgd,
        },
        "apgd": {"keras_mixcal": lambda *given: robustness.apgd(*given, **ours), "ART": art_apgd},
        "square": {
            "keras_mixcal": lambda *given: robustness.square(*given, queries=queries, **ours),
            "ART": lambda *given: art_square(*given, queries),
        },
    }
    machine = describe_machine()
    print(f"{machine['backend']}, {machine['processor']}, ε = {arguments.eps:g}")
    for title in arguments.only or contests:
        rows, turns = (1000, 3) if title == "pgd" else (300, 1)
        x, y, _ = gather(test.images, test.labels, rows)
        compare(title, contests[title], model, x.astype("float32"), y, arguments.eps, turns)


if __name__ == "__main__":
    main()
