"""Text encoders of the BERT family, as `transformers` and sentence-transformers publish them."""

import contextlib
from dataclasses import replace
from typing import Any, Self

from keras_mixcal.data import Dataset
from keras_mixcal.data.language import is_english
from keras_mixcal.data.tokens import Tokenisation
from keras_mixcal.errors import InputError, advice
from keras_mixcal.models import hub
from keras_mixcal.models.bert import MODEL_TYPES, POOLINGS, bert, first_position
from keras_mixcal.models.encoder import Encoder
from keras_mixcal.models.published import PublishedBackbone
from keras_mixcal.serving.backbone_cut import BACKBONE

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Other values would need other layers.
_PLAIN = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "auto_map": None,
}
_PADS = ("[PAD]", "<pad>")
_TOKENIZER_FILE = "tokenizer.json"


class TextEncoder(PublishedBackbone):
    """A model with its own tokenizer, length and pooling, which is the mean unless stated."""

    prefers_frozen = True
    takes_texts = True

    @property
    def _config(self) -> dict[str, Any]:
        return hub.read_json(self.model, hub.CONFIG_FILE)

    def claims_its_name(self) -> bool:
        """Any model with a vocabulary is claimed, so that `checked` can refuse it as what it is."""
        with contextlib.suppress(InputError):  # the next row of the table says why
            return hub.names_source(self.model) and "vocab_size" in self._config
        return False

    def checked(self) -> Self:
        if (kind := self._config.get("model_type")) not in MODEL_TYPES:
            raise self._unsupported(f"is a model of the type {kind}")
        for key, plain in _PLAIN.items():
            if (value := self._config.get(key, plain)) != plain:
                raise self._unsupported(f"sets {key} to {value}")
        self._pooling()
        return super().checked()

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        if side is not None:
            raise InputError("Texts have no `image_size`. Leave it out.")
        return self

    def encoder(self, images: Dataset | None = None) -> Encoder:
        preparation = self._tokenisation()
        options = preparation.pad_id, *self._pooling()
        with hub.matching_its_config(self.model):
            model = bert(self._config, hub.read_weights(self.model), *options)
        model.name = BACKBONE
        return Encoder(model, preparation=preparation)

    def _pooling(self) -> tuple[list[str], bool]:
        """Return the ways in which the model pools its tokens, and whether it then normalises."""
        modules = hub.read_json(self.model, "modules.json", list)
        steps = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        if others := sorted(steps.keys() - {"Transformer", "Pooling", "Normalize"}):
            raise self._unsupported(f"has a module of the type {others[0]}")
        stated = {}
        if "Pooling" in steps:
            stated = hub.read_json(self.model, f"{steps['Pooling']}/{hub.CONFIG_FILE}")
        modes = stated.get("pooling_mode") or sorted(
            key.removeprefix("pooling_mode_").removesuffix("s").removesuffix("_token")
            for key, is_on in stated.items()
            if key.startswith("pooling_mode_") and is_on
        )
        modes = [modes] if isinstance(modes, str) else modes
        if others := [mode for mode in modes if mode not in POOLINGS]:
            raise self._unsupported(f"pools by {others[0]}")
        return modes or ["mean"], "Normalize" in steps

    def _tokenisation(self) -> Tokenisation:
        config, tokenizer = self._config, hub.read_json(self.model, _TOKENIZER_FILE)
        if not tokenizer:
            raise InputError(
                f"{self.model} has no {_TOKENIZER_FILE}. Name a folder in which the "
                "`save_pretrained` of transformers has written one beside the weights."
            )
        of_tokenizer = hub.read_json(self.model, "tokenizer_config.json")
        of_sentences = hub.read_json(self.model, "sentence_bert_config.json")
        normalizer = tokenizer.get("normalizer") or {}
        if normalizer.get("type") == "BertNormalizer":
            normalizer["lowercase"] = of_tokenizer.get("do_lower_case", normalizer["lowercase"])
        if of_sentences.get("do_lower_case"):
            steps = [{"type": "Lowercase"}, normalizer] if normalizer else [{"type": "Lowercase"}]
            tokenizer["normalizer"] = {"type": "Sequence", "normalizers": steps}

        positions = config.get("max_position_embeddings", 512) - first_position(config)
        stated = of_sentences.get("max_seq_length") or of_tokenizer.get("model_max_length")
        # The multilingual MiniLM's config names the id of another token for padding.
        pads = [token for token in tokenizer.get("added_tokens", ()) if token["content"] in _PADS]
        if not pads:
            raise self._unsupported(f"pads with neither {' nor '.join(_PADS)}")
        return Tokenisation.in_windows(tokenizer, int(min(stated or positions, positions)), pads[0])

    def _unsupported(self, trait: str) -> InputError:
        return InputError(
            f"{self.model} {trait}, which is not supported. For texts, choose a plain BERT, "
            f"DistilBERT, RoBERTa or XLM-RoBERTa, such as {ENGLISH}."
        )


class MiniLM(TextEncoder):
    """The default for texts, which becomes the English or the multilingual model by the data."""

    def claims_its_name(self) -> bool:
        return self.model == "minilm"

    def checked(self) -> Self:
        return PublishedBackbone.checked(self)

    def fitted_to(self, images: Dataset, side: int | None) -> Self:
        super().fitted_to(images, side)
        TextEncoder(ENGLISH).checked()  # which gives the cause if the hub is out of reach
        words = hub.read_json(ENGLISH, _TOKENIZER_FILE)["model"]["vocab"]
        model = ENGLISH if is_english(images.train.inputs, words) else MULTILINGUAL
        return replace(self, model=model)

    def reading(self, dataset: Dataset) -> list[str]:
        if self.model != MULTILINGUAL:
            return []
        choice = f"Many of the texts are not English, so the encoder is multilingual: {self.model}."
        return [advice(f"{choice} `model` names another.")]
