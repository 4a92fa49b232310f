"""Holds a transformer backbone against `transformers` on PyTorch: its features, and its speed.

Each contestant has its own process, and they take turns.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import statistics
import time

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

BATCH = 8


def theirs(name):
    """Return a function from 8-bit images to the class token beside the mean of the others."""
    import torch
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name).eval()
    with open(hf_hub_download(name, "preprocessor_config.json"), encoding="utf-8") as file:
        stated = json.load(file)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}

    @torch.inference_mode()
    def features(images):
        x = ((images / 255 - stated["image_mean"]) / stated["image_std"]).astype("float32")
        tokens = model(torch.from_numpy(x).permute(0, 3, 1, 2), **options).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()

    return features


def serve(contestant, name, side, pipe):
    if contestant == "transformers":
        features = theirs(name)
    else:
        os.environ.update(KERAS_BACKEND=contestant, TF_ENABLE_ONEDNN_OPTS="1")
        import keras_mixcal as mixcal

        features = mixcal.models.load_backbone(name, side).predict_on_batch
    photo = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)).resize((side, side))
    images = np.repeat(np.asarray(photo)[None], BATCH, axis=0)
    pipe.send(features(images)[0])
    with contextlib.suppress(EOFError):  # the race is over
        while batches := pipe.recv():
            started = time.perf_counter()
            for _ in range(batches):
                features(images)
            pipe.send(batches * BATCH / (time.perf_counter() - started))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--backends", nargs="*", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--figures", action="store_true", help="print what the hub test expects")
    asked, context, pipes, found = parser.parse_args(), multiprocessing.get_context("spawn"), {}, {}
    for contestant in ("transformers", *asked.backends):
        pipes[contestant], other = context.Pipe()
        arguments = contestant, asked.model, asked.side, other
        context.Process(target=serve, args=arguments, daemon=True).start()
        other.close()
        found[contestant] = pipes[contestant].recv()
    if asked.figures:
        print(
            [round(float(x), 4) for x in found["transformers"][:: len(found["transformers"]) // 8]]
        )
        return
    rates = {contestant: [] for contestant in pipes}
    for _ in range(asked.turns):
        for contestant, pipe in pipes.items():
            pipe.send(2)
            rates[contestant].append(pipe.recv())
    for contestant, own in rates.items():
        ratios = np.divide(own, rates["transformers"])
        print(
            f"{contestant:13} {statistics.median(own):5.1f} images/s  over transformers "
            f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})  largest "
            f"difference {np.abs(found[contestant] - found['transformers']).max():.0e}"
        )


if __name__ == "__main__":
    main()
