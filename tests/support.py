"""Tiny models, data and helpers that several test files use."""

import csv
import json
import math
import subprocess
import sys
from pathlib import Path

import click
import keras
import numpy as np
import pytest
from click.testing import CliRunner
from keras import layers, ops
from PIL import Image

import keras_mixcal as mixcal
from mixcal_cli.program import main

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

# On torch, `jit_compile` means `torch.compile`, which takes minutes and needs a C++ compiler.
XLA = keras.backend.backend() != "torch"
_NEEDS_TENSORFLOW = [pytest.mark.slow, pytest.mark.tensorflow]
EXPORT_FILES = [
    "out.keras",
    *(pytest.param(f, marks=_NEEDS_TENSORFLOW) for f in ("out.onnx", "out.tflite", "out")),
]

WRAPPERS = {
    "mixup": mixcal.MixupTraining,
    "lambda": mixcal.LambdaMixupTraining,
    "mit": mixcal.MixupInferenceTraining,
}


def to_numpy(tensor):
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))


def logits_loss(**kwargs):
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, **kwargs)


def blobs(rows=48, features=4, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    return (rng.normal(size=(rows, features)) + 2 * np.eye(features)[y]).astype("float32"), y


def drawn_logits(rows, classes, seed=0, overconfidence=2.0):
    """Labels drawn from softmax(logits / overconfidence), so that is the true temperature."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (rows, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), logits * overconfidence


def weighted_model(rows, seed=0):
    """Labels with 2.3% positives, and the log-odds of a model that took the classes for even."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.023).astype(int)
    return y, 2 * (rng.normal(size=rows) + 2 * y - 1)


def logits_passer(classes, activation=None):
    """A classifier whose logits are its inputs."""
    head = layers.Dense(classes, activation, kernel_initializer="identity")
    return keras.Sequential([keras.Input((classes,)), head])


def mlp(activation=None, classes=3, **hidden):
    return keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(8, activation="relu", name="hidden1", **hidden),
            layers.Dense(8, activation="relu", name="hidden2"),
            layers.Dense(classes, activation=activation, name="head"),
        ]
    )


def constant_model(logits, activation=None):
    """Gives these logits for an input of zeros; the gradient of its bias is that of the logits."""
    model = keras.Sequential([keras.Input((1,)), layers.Dense(len(logits), activation=activation)])
    model.set_weights([np.zeros((1, len(logits))), np.array(logits)])
    return model


def nested_convnet():
    """A residual backbone inside a Sequential, with batch norm and a softmax head."""
    images = keras.Input((8, 8, 1))
    x = layers.Conv2D(4, 3, padding="same", name="conv")(images)
    x = layers.ReLU(name="stem")(layers.BatchNormalization(momentum=0.5)(x))
    x = layers.Add(name="block")([x, layers.Conv2D(4, 3, padding="same", activation="relu")(x)])
    x = layers.Conv2D(8, 3, strides=2, activation="relu", name="down")(x)
    backbone = keras.Model(images, x, name="backbone")
    top = [layers.Flatten(), layers.Dense(8, activation="tanh"), layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 1)), backbone, *top])


def stripes(rows=33):
    """Images whose class is the place of a bright band."""
    y = np.arange(rows) % 3
    x = np.random.default_rng(0).normal(0, 0.2, (rows, 8, 8, 1)).astype("float32")
    for row, label in enumerate(y):
        x[row, 2 * label : 2 * label + 2] += 1
    return x, y


def write_images(folder, counts, side=8, seed=0):
    """Class folders of PNGs. The nth class is bright in channel n."""
    rng = np.random.default_rng(seed)
    for label, (name, count) in enumerate(counts.items()):
        (Path(folder) / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.integers(0, 160, (side, side, 3)) + 30 * np.eye(3, dtype=int)[label % 3]
            Image.fromarray(pixels.astype("uint8")).save(Path(folder) / name / f"{number}.png")
    return Path(folder)


def pixel_classifier(classes=3, side=8):
    """Takes pixels from 0 to 255, and has batch norm, dropout and a cut."""
    features = [layers.Conv2D(4, 3, strides=2), layers.BatchNormalization(), layers.ReLU()]
    top = [layers.GlobalAveragePooling2D(), layers.Dropout(0.1), layers.Dense(classes, "softmax")]
    return keras.Sequential([keras.Input((side, side, 3)), *features, *top])


def twin_of(model):
    twin = keras.models.clone_model(model, recursive=True)
    twin.set_weights(model.get_weights())
    return twin


def reloaded(model, tmp_path, **kwargs):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras", **kwargs)


def loss_and_gradients(model, loss, x, y, **kwargs):
    """One SGD step of rate 1 moves each weight by minus its gradient."""
    model.compile(keras.optimizers.SGD(1.0), loss)
    before = [to_numpy(weight).copy() for weight in model.trainable_weights]
    history = model.fit(x, y, batch_size=len(y), shuffle=False, verbose=0, **kwargs)
    moves = [old - to_numpy(new) for old, new in zip(before, model.trainable_weights, strict=True)]
    return history.history["loss"][0], np.concatenate([move.ravel() for move in moves])


def run_cli(*arguments, **environment):
    runner = CliRunner(env={"KERAS_BACKEND": keras.backend.backend(), **environment})
    return runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def run_python(*arguments, cwd=None):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done


class FixedMixer(mixcal.layers.MixingLayer):
    """Mixes each row with the next, with one given λ."""

    def __init__(self, lam):
        super().__init__()
        self.lam = lam

    def mix(self, images, targets):
        rows = ops.arange(ops.shape(images)[0], dtype="int32")
        partner = (rows + 1) % ops.shape(images)[0]
        mixed = self.lam * images + (1 - self.lam) * ops.take(images, partner, axis=0)
        return mixed, self.lam * ops.ones_like(rows, dtype="float32"), partner


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, activation=None, **kwargs):
        super().__init__(**kwargs)
        self.activation = activation
        self.dense = layers.Dense(3, activation=activation)

    def build(self, input_shape):
        self.dense.build(input_shape)

    def call(self, inputs):
        return self.dense(inputs)

    def get_config(self):
        return {**super().get_config(), "activation": self.activation}


def subclassed(activation=None):
    model = Subclassed(activation)
    model(np.zeros((1, 4), "float32"))
    return model


class Batches(keras.utils.PyDataset):
    def __init__(self, *arrays, size=16):
        super().__init__()
        self.arrays, self.size = arrays, size

    def __len__(self):
        return -(-len(self.arrays[0]) // self.size)

    def __getitem__(self, index):
        return tuple(a[index * self.size : (index + 1) * self.size] for a in self.arrays)


def linear_model(kernel, bias=None, activation=None):
    kernel = np.array(kernel, "float32")
    head = layers.Dense(kernel.shape[1], activation)
    model = keras.Sequential([keras.Input(kernel.shape[:1]), head])
    model.set_weights([kernel, np.zeros(kernel.shape[1]) if bias is None else np.array(bias)])
    return model


def lambda_model(base, **options):
    """A λ-mixup wrapper whose gates depend on λ, without any training."""
    model, rng = mixcal.LambdaMixupTraining(base, **options), np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(to_numpy(weight) + rng.normal(0, 0.3, weight.shape))
    return model


def values_of(variables):
    return [ops.convert_to_numpy(variable.value).tolist() for variable in variables]


def write_corruption_folder(folder, images, labels, kinds):
    """In CIFAR-C's layout. Severity s adds s to each pixel, and the nth kind 10·n."""
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.tile(labels, 5).astype("uint8"))
    for n, kind in enumerate(kinds):
        np.save(folder / f"{kind}.npy", np.concatenate([images + s + 10 * n for s in range(1, 6)]))
    return folder


WIDTHS = (64, 128, 256, 512)


def shapes_in_pytorch(depths, bottleneck, classes, stem=7):
    """Each convolution's shape by its own and its batch norm's name, and the head's shape."""
    convs, channels = {("conv1", "bn1"): (64, 3, stem, stem)}, 64
    for stage, (width, depth) in enumerate(zip(WIDTHS, depths, strict=True), 1):
        sizes = [(width, 1), (width, 3), (4 * width, 1)] if bottleneck else [(width, 3)] * 2
        for block in (f"layer{stage}.{index}" for index in range(depth)):
            if channels != sizes[-1][0]:
                convs[f"{block}.downsample.0", f"{block}.downsample.1"] = (
                    sizes[-1][0],
                    channels,
                    1,
                    1,
                )
            for number, (out, side) in enumerate(sizes, 1):
                convs[f"{block}.conv{number}", f"{block}.bn{number}"] = (out, channels, side, side)
                channels = out
    return convs, (classes, channels)


def describe_timm(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_timm_resnet(folder, depths=(1, 1, 1, 1), bottleneck=False):
    from safetensors.numpy import save_file

    rng, (convs, head) = np.random.default_rng(0), shapes_in_pytorch(depths, bottleneck, 7)
    weights = {"fc.weight": rng.normal(0, 0.03, head), "fc.bias": rng.normal(size=7)}
    for (conv, norm), shape in convs.items():
        weights[f"{conv}.weight"] = (
            rng.standard_normal(shape, "float32") / math.prod(shape[1:]) ** 0.5
        )
        for part, middle in (("weight", 0.7), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = middle + rng.uniform(-0.2, 0.2, shape[0])
    folder.mkdir(exist_ok=True)
    save_file({k: v.astype("float32") for k, v in weights.items()}, folder / "model.safetensors")
    return describe_timm(folder, architecture=f"resnet{2 + sum(depths) * (2 + bottleneck)}")


def context_of(command, words):
    """Parses a command's arguments as the program would, and runs nothing."""
    program = click.Context(main, **main.context_settings)
    return main.commands[command].make_context(command, list(words), program)


def write_text_encoder(folder, kind="bert", width=16, window=12, **files):
    """A tiny one with random weights, which knows each letter and digit and a few words.

    `files` are more settings, by the names of their JSON files.
    """
    from safetensors.numpy import save_file
    from tokenizers import BertWordPieceTokenizer

    signs = [*"abcdefghijklmnopqrstuvwxyz0123456789"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "my", "card", "is", "lost", "the", "where"]
    pieces += [*signs, *(f"##{sign}" for sign in signs)]
    tables = {"word": len(pieces), "position": window + (kind == "roberta"), "token_type": 2}
    shapes = {f"embeddings.{k}_embeddings.weight": (rows, width) for k, rows in tables.items()}
    kernels = {"embeddings.LayerNorm": (width,)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            kernels[f"{block}.attention.{part}"] = (width, width)
        kernels[f"{block}.intermediate.dense"] = (2 * width, width)
        kernels[f"{block}.output.dense"] = (width, 2 * width)
        kernels |= {f"{block}.{part}output.LayerNorm": (width,) for part in ("attention.", "")}
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(name.endswith("Norm.weight"), 1 if "word" in name else 0.2, shape)
        for name, shape in shapes.items()
    }
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    save_file({k: v.astype("float32") for k, v in weights.items()}, folder / "model.safetensors")
    tokenizer = BertWordPieceTokenizer({piece: at for at, piece in enumerate(pieces)})
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_type": kind, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"vocab_size": len(pieces), "max_position_embeddings": tables["position"]}
    config |= {"hidden_size": width, "intermediate_size": 2 * width, "pad_token_id": 0}
    files["config"] = config | files.get("config", {})
    for name, settings in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(settings))
    return str(folder)


def write_transformer(folder, kind="dinov2", width=8, depth=3, patch=4, grid=3):
    """A tiny one with random weights, as `transformers` saves it."""
    from safetensors.numpy import save_file

    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, grid**2 + 1, width),
    }
    kernels = {
        "embeddings.patch_embeddings.projection": (width, 3, patch, patch),
        "layernorm": (width,),
    }
    names = ["norm1", "norm2", "mlp.fc1", "mlp.fc2"]
    if kind == "vit":
        names = ["layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"]
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        sizes = [(width,), (width,), (2 * width, width), (width, 2 * width)]
        kernels |= {f"{block}.{name}": size for name, size in zip(names, sizes, strict=True)}
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            kernels[f"{block}.attention.{part}"] = (width, width)
        if kind == "dinov2":
            shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2)}
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng, prefix = np.random.default_rng(0), "vit." * (kind == "vit")
    weights = {
        prefix + name: rng.normal(name.endswith("weight") and not shape[1:], 0.3, shape).astype(
            "float32"
        )
        for name, shape in shapes.items()
    }
    Path(folder).mkdir(exist_ok=True)
    save_file(weights, Path(folder, "model.safetensors"))
    config = {"model_type": kind, "num_hidden_layers": depth, "num_attention_heads": 2}
    config |= {"patch_size": patch, "layer_norm_eps": 1e-6}
    Path(folder, "config.json").write_text(json.dumps(config))
    return str(folder)
