"""Text encoders against BERT's definition in NumPy, and against `transformers`."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import special
from tokenizers import Tokenizer

import keras_mixcal as mixcal
from keras_mixcal import InputError
from keras_mixcal.data import tokens
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.models import bert, text_encoders
from keras_mixcal.models.backbones import backbone_named
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.models.text_encoders import ENGLISH, MULTILINGUAL
from keras_mixcal.surgery.head import Head, copy_to_logits
from support import reloaded, run_cli, write_images, write_text_encoder

pytestmark = pytest.mark.usefixtures("in_empty_folder", "undrawn_reports")

GUIDE = Path(__file__).parents[2] / "docs/guide/texts.md"
LONG = "where is my card " * 6 + "lost"  # three windows of the tiny model
TEXTS = np.array(["My card is LOST", "", "🙂 карта 银行卡 card", LONG, "the"], object)


def encoder_of(name):
    return backbone_named(name).checked().encoder()


def modules(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]


def pooled_by(*more, **settings):
    return {"modules": modules("Transformer", "Pooling", *more), "Pooling/config": settings}


def forward(folder, ids, first_position):
    """Devlin et al.'s encoder with two heads of 8 channels, on the tokens of one window."""
    w = {k: v.astype(float) for k, v in load_file(f"{folder}/model.safetensors").items()}

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": first_position + np.arange(len(ids)), "token_type": 0}
    x = sum(w[f"embeddings.{table}_embeddings.weight"][at] for table, at in rows.items())
    x = norm(x, "embeddings")
    for block in ("encoder.layer.0", "encoder.layer.1"):
        roles = ("query", "key", "value")
        q, k, v = (np.split(dense(x, f"{block}.attention.self.{role}"), 2, 1) for role in roles)
        y = np.hstack([special.softmax(q[h] @ k[h].T / 8**0.5, axis=1) @ v[h] for h in (0, 1)])
        x = norm(x + dense(y, f"{block}.attention.output.dense"), f"{block}.attention.output")
        y = dense(x, f"{block}.intermediate.dense")
        x = norm(x + dense(y * special.ndtr(y), f"{block}.output.dense"), f"{block}.output")
    return x


def by_definition(folder, text, pool, window=12, first_position=0):
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids[1:-1]
    parts = [[2, *ids[at : at + window - 2], 3] for at in range(0, len(ids) or 1, window - 2)]
    vectors = [pool(forward(folder, part, first_position)) for part in parts]
    return np.average(vectors, axis=0, weights=list(map(len, parts)))


def test_features_are_the_mean_of_all_tokens_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(bert, "_LARGEST_TABLE", 500)
    keras.utils.clear_session(free_memory=False)
    encoder = encoder_of(write_text_encoder("tiny"))
    expected = [by_definition("tiny", text, lambda x: x.mean(0)) for text in TEXTS]
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    in_one_batch = encoder.model.predict_on_batch(encoder.preparation(TEXTS))
    np.testing.assert_allclose(in_one_batch, expected, atol=1e-5)
    assert all(type(op).__module__.startswith("keras.") for op in sublayers(encoder.model))

    again = Encoder(reloaded(encoder.model, Path()), preparation=encoder.preparation)
    assert again.cache_key == encoder.cache_key
    keras.utils.clear_session(free_memory=False)  # a new process numbers its steps from 0 again
    assert copy_to_logits(again.model, Head(None)).output_shape == (None, 16)
    shorter = write_text_encoder("shorter", sentence_bert_config={"max_seq_length": 6})
    assert encoder_of(shorter).cache_key != encoder.cache_key


def test_a_models_own_pooling_length_and_first_position_hold():
    files = pooled_by("Normalize", pooling_mode_max_tokens=True, pooling_mode_cls_token=True)
    write_text_encoder("tiny", "roberta", sentence_bert_config={"max_seq_length": 7}, **files)
    expected = np.array(
        [by_definition("tiny", text, lambda x: np.append(x[0], x.max(0)), 7, 1) for text in TEXTS]
    )
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(encoder_of("tiny").encode(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(("lowers", "card"), [(True, 5), (False, 1)])
def test_a_models_own_letter_case_holds(lowers, card):
    cased = {"tokenizer_config": {"do_lower_case": False}}
    write_text_encoder("tiny", sentence_bert_config={"do_lower_case": lowers}, **cased)
    preparation = backbone_named("tiny")._tokenisation()
    assert preparation(np.array(["CARD"], object)).tolist() == [[[2, card, 3]]]


def test_batches_hold_every_text_in_few_shapes_with_little_padding():
    preparation = backbone_named(write_text_encoder("tiny", window=256))._tokenisation()
    lengths = np.random.default_rng(0).integers(5, 200, 400)
    batches = list(preparation.batches(np.array(["card " * n for n in lengths], object)))
    assert set(np.concatenate([numbers for numbers, _ in batches])) == set(range(400))
    for numbers, x in batches:
        np.testing.assert_array_equal(np.sum(x == 5, axis=(1, 2)), lengths[numbers])
    assert len({x.shape for _, x in batches}) < 20
    assert sum(x.size for _, x in batches) < 1.15 * np.sum(lengths + 2)


def test_a_text_past_the_limit_is_named_even_if_its_features_are_cached(monkeypatch):
    monkeypatch.setattr(tokens, "MOST_TOKENS", 24)
    encoder = encoder_of(write_text_encoder("tiny"))
    for _ in range(2):
        with pytest.warns(UserWarning, match="first 24 tokens.*starts with 'where is my"):
            features = encoder.encode(np.array([LONG, "where is my card " * 5], object))
        np.testing.assert_allclose(*features, atol=1e-5)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config": {"model_type": "mpnet"}}, "the type mpnet.*For texts, choose"),
        ({"config": {"hidden_act": "relu"}}, "sets hidden_act to relu"),
        (pooled_by("Dense"), "has a module of the type Dense"),
        (pooled_by(pooling_mode_lasttoken=True), "pools by lasttoken"),
        (pooled_by(pooling_mode="weightedmean"), "pools by weightedmean"),
        ({"tokenizer": {}}, "has no tokenizer.json"),
    ],
)
def test_what_would_give_other_features_is_refused_before_the_weights(files, message):
    Path(write_text_encoder("tiny", **files), "model.safetensors").unlink()
    with pytest.raises(InputError, match=message):
        encoder_of("tiny")


def write_messages(words=("card", "lost")):
    rows = [f"{word} {n * 'a'} {word},{word}" for word in words for n in range(1, 13)]
    Path("messages.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    return "messages.csv"


@pytest.mark.parametrize(
    ("words", "named", "model"),
    [
        (("card", "lost"), None, "english"),
        (("карта", "lost"), None, "multilingual"),
        (("карта", "lost"), "english", "english"),
    ],
)
def test_the_language_picks_the_encoder_unless_one_is_named(words, named, model, monkeypatch):
    monkeypatch.setattr(text_encoders, "ENGLISH", write_text_encoder("english"))
    monkeypatch.setattr(text_encoders, "MULTILINGUAL", write_text_encoder("multilingual"))
    settings = mixcal.experiments.RunSettings(write_messages(words), model=named)
    plan = mixcal.experiments.plan_run(settings)
    assert plan.config()["recipe"]["model"] == model
    assert plan.recipe_note == "no other recipe takes texts."
    assert ("not English" in " ".join(plan.dataset.reading)) == (model == "multilingual")


def test_what_texts_cannot_do_is_refused_with_the_cause():
    tiny, photos = write_text_encoder("tiny"), write_images("photos", {"ant": 5, "bee": 5})
    for arguments, cause in [
        ([write_messages(), "--model", tiny, "--unfreeze", 1], "a transformer for images"),
        (["messages.csv", "--model", "compact"], "takes no texts"),
        ([photos, "--model", tiny], "takes only texts"),
    ]:
        result = run_cli("fit", *arguments)
        assert result.exit_code == 2
        assert cause in result.stderr


@pytest.mark.tensorflow
@pytest.mark.filterwarnings("ignore")
def test_the_guides_onnx_example_answers_as_the_run_does(capsys):
    pytest.importorskip("tf2onnx")
    model = write_text_encoder("tiny", window=6)  # so that the example's text has several
    run = mixcal.fit(write_messages(), model=model, out="run", epochs=20)
    assert run_cli("export", "run", "--out", "model.onnx", "--min-confidence", 0.5).exit_code == 0
    (example,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(example.splitlines()) <= 15
    assert "mixcal" not in example
    exec(example, names := {})
    assert names["ids"].shape[1] > 1
    expected = run.predict([names["text"]])
    np.testing.assert_allclose(names["probabilities"], expected.probabilities, atol=1e-4)
    assert capsys.readouterr().out.splitlines()[-1].startswith(expected.classes[0])


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("format", ["litert", "saved-model"])
def test_an_export_takes_any_number_of_rows_windows_and_tokens(format):
    from keras_mixcal.serving import runtimes
    from keras_mixcal.serving.formats import FORMATS

    encoder, format = encoder_of(write_text_encoder("tiny")), FORMATS[format]
    path = Path(f"model{format.ending}")
    runtimes.write(format, encoder.model, path)
    for texts in (TEXTS, TEXTS[:1]):
        (features,) = format.run(path, encoder.model, [encoder.preparation(texts)])
        np.testing.assert_allclose(features, encoder.encode(texts), atol=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "window", "normalises"),
    [
        (ENGLISH, 256, True),
        (MULTILINGUAL, 128, False),
        ("distilbert/distilbert-base-uncased", 512, False),
        ("FacebookAI/roberta-base", 512, False),
        ("FacebookAI/xlm-roberta-base", 512, False),
    ],
)
def test_the_hubs_weights_give_the_features_of_transformers(name, window, normalises):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from transformers import AutoModel, AutoTokenizer

    x = AutoTokenizer.from_pretrained(name)(list(TEXTS), padding=True, return_tensors="pt")
    with torch.inference_mode():
        states = AutoModel.from_pretrained(name)(**x).last_hidden_state.numpy()
    mask = x["attention_mask"].numpy()[..., None]
    expected = np.sum(states * mask, axis=1) / mask.sum(axis=1)
    if normalises:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    encoder = encoder_of(name)
    assert encoder.preparation.window == window
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-3)
