"""Tells whether texts are English, by their short words and an English model's vocabulary."""

import re
import unicodedata
from collections.abc import Container

import numpy as np

_SAMPLED, _CHARACTERS_READ = 2000, 1000
_MOST_OTHERS = 0.1  # of the texts
_TERSE = 12  # words
# Common in English, and no common word of another language.
_ENGLISH_WORD = re.compile(
    r"the|and|with|for|from|this|that|it|you|your|my|not|are|have|has|been|can|how|what|why|when"
    r"|where|but|they|our|she|his|would|does|did|about|after|of|please|i'm|\w+n't"
)
_WORD = re.compile(r"(?<![\w@#/.])[^\W\d_]+(?:'[a-z]+)?(?![\w@/]|\.\w)")


def is_english(texts: np.ndarray, vocabulary: Container[str]) -> bool:
    """Say whether less than a tenth of the texts are in other languages.

    Args:
        texts: Any number of them. A sample is read.
        vocabulary: The words that an English model knows whole, in lower case.
    """
    sample = texts[np.random.default_rng(0).permutation(len(texts))[:_SAMPLED]]
    are_others = [_is_other(text[:_CHARACTERS_READ], vocabulary) for text in sample if text]
    return sum(are_others) < _MOST_OTHERS * max(len(are_others), 1)


def _is_other(text: str, vocabulary: Container[str]) -> bool:
    """Typos and jargon are unknown words too, but they stand among English ones."""
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    letters = list(filter(str.isalpha, text))
    if not letters:  # the English model knows no emoji
        return any(unicodedata.category(sign) == "So" for sign in text)
    if sum("LATIN" not in unicodedata.name(letter, "") for letter in letters) > len(letters) / 5:
        return True
    every_word = _WORD.findall(text.lower() if text.isupper() else text)
    if (
        sum(bool(_ENGLISH_WORD.fullmatch(word.lower())) for word in every_word)
        > len(every_word) / 12
    ):
        return False
    # A capital marks a name, but for the first word of a sentence.
    words = [word for word in every_word if word.islower()]
    if words and every_word[0].istitle():
        words.append(every_word[0].lower())
    known = [word for word in words if word.partition("'")[0] in vocabulary]
    # Terse notes have no short words, but some long English one. Other languages share few.
    if len(words) < _TERSE and any(len(word) > 6 for word in known):
        return False
    return len(words) - len(known) >= max(2, len(words) / 3)
