"""What is said when a model cannot be had. The hub is a mock, and no request leaves the process."""

import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import errors

from keras_mixcal import InputError
from keras_mixcal.models import load_backbone
from support import write_transformer

pytestmark = pytest.mark.usefixtures("in_empty_folder")
CONFIG, INPUTS, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
DINO = {"model_type": "dinov2", "patch_size": 4}


def answer(kind, status):
    return kind(
        f"{status} Error", response=SimpleNamespace(status_code=status, headers={}, request=0)
    )


def unreached(cause):
    """As `hf_hub_download` wraps a lost connection, and most statuses."""
    error = errors.LocalEntryNotFoundError("Please check your connection")
    error.__cause__ = cause
    return error


GATED = answer(errors.GatedRepoError, 401)
FORBIDDEN = unreached(answer(errors.HfHubHTTPError, 403))


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Takes each file's JSON, path or error. Returns the list of the files that get downloaded."""

    def start(files):
        downloaded = []

        def download(name, file, local_files_only=False):
            content = files.get(file, answer(errors.RemoteEntryNotFoundError, 404))
            if local_files_only:
                raise errors.LocalEntryNotFoundError("Not in the cache")
            if isinstance(content, Exception):
                raise content
            downloaded.append(file)
            if isinstance(content, Path):
                return content
            (tmp_path / file).write_text(json.dumps(content))
            return tmp_path / file

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        return downloaded

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return start


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("a/b", {CONFIG: DINO, INPUTS: FORBIDDEN}, f"answers 403 for {INPUTS}"),
        ("a/b", {CONFIG: DINO, INPUTS: unreached(ConnectionError())}, f"{INPUTS}.*connection"),
        ("a/resnet", {CONFIG: FORBIDDEN}, f"answers 403 for {CONFIG}"),
        ("a/b", {CONFIG: GATED}, "gated repository.*hf auth login"),
        ("a/resnet", {CONFIG: GATED}, "gated repository"),
        ("a/b", {CONFIG: answer(errors.RepositoryNotFoundError, 401)}, "Check the name"),
        ("a/dinov3-small", {CONFIG: GATED}, "is DINOv3, which is not supported"),
        ("a/b", {CONFIG: {"model_type": "dinov3_vit", "architectures": ["D"]}}, "is DINOv3"),
        ("a/b", {CONFIG: {"architecture": "vit_small_patch16_dinov3"}}, "is DINOv3"),
        ("a/b", {CONFIG: {"model_type": "swin", "architectures": ["S"]}}, "of the type swin"),
        ("a/b", {CONFIG: {**DINO, "use_swiglu_ffn": True}}, "sets use_swiglu_ffn"),
        ("a/b", {CONFIG: DINO, INPUTS: {"image_std": 0}}, f"Cannot read {INPUTS}"),
    ],
)
def test_the_true_cause_is_named_before_the_weights_are_fetched(name, files, message, serve):
    downloaded = serve({**files, WEIGHTS: {}})
    with pytest.raises(InputError, match=message):
        load_backbone(name, 12)
    assert WEIGHTS not in downloaded


def test_sharded_weights_are_told_from_pickles(serve):
    serve({CONFIG: DINO, "pytorch_model.bin": {}})
    with pytest.raises(InputError, match="pickles"):
        load_backbone("a/b", 12)
    serve({CONFIG: DINO, f"{WEIGHTS}.index.json": {}})
    folder = Path(write_transformer("tiny"))
    (folder / WEIGHTS).rename(folder / "model-00001-of-00002.safetensors")
    for name in ("a/b", "tiny"):
        with pytest.raises(InputError, match="sharded"):
            load_backbone(name, 12)


def test_a_model_that_has_no_processor_takes_the_usual_moments_also_offline(serve, tmp_path):
    folder = Path(write_transformer("tiny", depth=1))
    files = {name: folder / name for name in (CONFIG, WEIGHTS)}
    serve(files)
    load_backbone("a/b", 12)
    cache = tmp_path / "hub/models--a--b"
    for name, text in (("refs/main", "abc"), (f".no_exist/abc/{INPUTS}", "")):
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_text(text)
    serve({**files, INPUTS: unreached(ConnectionError())})
    load_backbone("a/b", 12)
