"""Tries variants of the methods that the library does not offer, against those that it does.

    python benchmarks/method_variants.py cifar10 --seeds 0 1 2

Each trains with the recipe `tuned` on 5,120 images, at equal compute and the weight decay of many
images, and is scored on 20,000 other training images. The test images are never scored. Every run
is also scored with its weights averaged, and with its batch-norm statistics taken again on unmixed
images.
"""

import argparse
import json
import os
from dataclasses import replace

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np
from equal_tuning import with_decay
from keras import ops
from scipy.special import softmax

import keras_mixcal as mixcal
from keras_mixcal.data import EpochBatches
from keras_mixcal.experiments import METHODS, RunSettings, plan_run
from keras_mixcal.experiments.fit.training_loop import new_network
from keras_mixcal.models.backbones import stage_ends
from keras_mixcal.surgery.conditioning import condition_on_lambda
from keras_mixcal.training.losses import MixedBatch
from keras_mixcal.training.mit import Pairing

AVERAGED_SHARE = 0.25  # of the epochs, at the end


class PairByPair(mixcal.MixupInferenceTraining):
    """MIT with its own (λ₁, λ₂) for each pair of rows."""

    def _lambdas(self, stages, pairing):
        rows = ops.shape(pairing.rows)[0]
        pair = ops.minimum(pairing.rows, ops.flip(pairing.rows, axis=0))
        drawn = self._draw_pairs(stages * rows, self.seed_generator)
        return [ops.take(ops.reshape(lam, (stages, -1)), pair, axis=1) for lam in drawn]


class Conditioned(PairByPair):
    """MIT on a λ-conditioned network, each stage of which is told how its rows were mixed."""

    takes_lambda = True

    def network_inputs(self, inputs):
        return [inputs, ops.ones((ops.shape(inputs)[0], 1))]

    def mixed_pass(self, inputs, labels, head):
        inputs = self.network_inputs(inputs)
        streams = self._parts.run_to_mix(inputs)
        pairing = Pairing("halves", ops.shape(streams[0])[0], self.seed_generator)
        stages = len(self.cuts) + 1
        lam1, lam2 = self._lambdas(stages, pairing)
        weights = unmixed = pairing.own_weights(ops.ones(()), ops.zeros(()))
        for index in range(stages):
            previous, weights = weights, pairing.own_weights(lam1[index], lam2[index])
            stage = self._parts.stages(inputs, head, weights[0])[index]
            streams = stage(pairing.remix(streams, previous, weights))
        (logits,) = pairing.remix(streams, weights, unmixed)
        shares = ops.ones_like(pairing.rows, dtype="float32")
        return MixedBatch(logits=logits, rows=pairing.rows, shares=shares, metric_rows=pairing.rows)


# How to wrap the network, and the passes that a step takes.
VARIANTS = {
    "erm": (METHODS["erm"].wrap, 1),
    "lambda": (METHODS["lambda"].wrap, 1),
    "halves": (METHODS["mit-a"].wrap, 1),
    "permutation": (lambda network: METHODS["mit-a"].wrap(network, pairing="permutation"), 2),
    "pair-by-pair": (lambda network: PairByPair(network, cuts=stage_ends(network)), 1),
    "conditioned": (
        lambda network: Conditioned(condition_on_lambda(network, None), cuts=stage_ends(network)),
        1,
    ),
}


def figures_of(model, rows):
    """The one temperature is fitted on the rows that it is scored on, for every variant alike."""
    logits, labels = model.predict(rows.images, batch_size=250, verbose=0), rows.labels
    temperature = mixcal.calibration.fit_temperature(labels, logits)
    figures = {
        "accuracy": np.mean(logits.argmax(axis=1) == labels),
        "ece": mixcal.calibration.ece(labels, softmax(logits, axis=1)),
        "calibrated_nll": mixcal.calibration.nll(labels, softmax(logits / temperature, axis=1)),
    }
    return {name: round(float(value), 4) for name, value in figures.items()}


def trial(plan, name, seed):
    wrap, passes = VARIANTS[name]
    data, recipe = plan.dataset, replace(plan.recipe, epochs=plan.recipe.epochs // passes)
    keras.utils.set_random_seed(seed)
    model = wrap(new_network(replace(plan, recipe=recipe)))
    model.compile(recipe.make_optimizer(len(data.train)))
    batches, by_epoch = EpochBatches(data.train, recipe.batch_size, seed), []
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: by_epoch.append(model.network.get_weights())
    )
    callbacks = [batches.callback, keep]
    model.fit(batches, epochs=recipe.epochs, shuffle=False, callbacks=callbacks, verbose=0)

    results = {"last": figures_of(model, data.validation)}
    late = by_epoch[-max(round(AVERAGED_SHARE * recipe.epochs), 1) :]
    model.network.set_weights([np.mean(each, axis=0) for each in zip(*late, strict=True)])
    results["averaged"] = figures_of(model, data.validation)
    model.network.set_weights(by_epoch[-1])
    mixcal.training.refresh_batch_norm(model, data.train.images)
    results["unmixed statistics"] = figures_of(model, data.validation)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="as for `mixcal-cli fit`")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--train-size", type=int, default=5120)
    parser.add_argument("--validation-size", type=int, default=20_000)
    asked = parser.parse_args()
    sizes = {name: getattr(asked, name) for name in ("epochs", "train_size", "validation_size")}
    plan = plan_run(RunSettings(asked.data, "mit-a", "tuned", precision="float32", **sizes))
    plan = with_decay(plan, 1)
    for seed in asked.seeds:
        for name in asked.variants:
            print(
                json.dumps({"variant": name, "seed": seed, **trial(plan, name, seed)}), flush=True
            )
            keras.backend.clear_session()


if __name__ == "__main__":
    main()
