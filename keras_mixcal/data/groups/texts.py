"""Finds the texts that are one text, written again.

Texts with the same wording are copies however many they are. Those that only share most of it
are linked unless that makes a crowd, since a common opening could otherwise chain them all.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from keras_mixcal.data.groups.search import LookAlikeSearch, components, merged

# A number, a character of a script without spaces, a word with its marks, or a symbol or emoji.
_WORD = re.compile(
    r"\d(?:[\d.,:/-]*\d)?|[\u0e00-\u0eff\u3040-\u9fff]"
    r"|(?:[^\W\d_\u0e00-\u0eff\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])+"
    r"|[\u2600-\u27bf\U0001f300-\U0001faff]"
)
_SIGN_OFF = re.compile(
    r"\n\W*|(?<=[.!?])\s+|\s+(?:--|—)|\W+(?=(?:(?:kind|best) )?regards\b|thanks\b|sent from )",
    re.IGNORECASE,
)
_FEWEST_FIXED = 5  # words of a template
_MOST_SIGNED = 12  # words of a signature
_FEWEST_SHARED = 8  # phrases of three words
_SAMPLED_PHRASES = 64
_CROWD = 30
_ROWS_AT_ONCE = 4096


class TextSearch(LookAlikeSearch):
    """A search among the texts themselves."""

    def copies(self, labels: np.ndarray | None = None) -> np.ndarray:
        wordings = np.array([_key(_wording(text)) for text in self.sketches])
        ids = merged(wordings, np.array([_key(_template(text)) for text in self.sketches]))
        keys, rows = np.unique(wordings, return_index=True)
        texts = self.sketches[rows].tolist()
        signed = np.array([*_signed_pairs(texts, keys)], int).reshape(-1, 2).T
        pairs = ids[rows[np.hstack([signed, _overlapping_pairs(texts)])]]
        linked = components(ids.max() + 1, *pairs)
        is_crowd = np.bincount(linked)[linked] > _CROWD
        return merged(np.where(is_crowd, len(linked) + np.arange(len(linked)), linked)[ids])


def _words(text: str) -> list[str]:
    return _WORD.findall(re.sub("['’]", "", unicodedata.normalize("NFKC", text)))


def _key(words: Sequence[str]) -> int:
    """Keys are only compared within one process."""
    return hash(" ".join(words))


def _wording(text: str) -> list[str]:
    """Return the words in lower case. Among enough others, one number is as good as another."""
    words = _words(text.casefold())
    without_numbers = ["0" if word[0].isdigit() else word for word in words]
    if len(words) - without_numbers.count("0") >= _FEWEST_FIXED:
        return without_numbers
    return words or [text]


def _template(text: str) -> list[str]:
    """Return the wording with a blank for each name, if that leaves enough of it."""
    sentences = [_words(sentence) for sentence in re.split(r"[.!?\n]\s", text)]
    words: list[str] = []
    for sentence in sentences:
        for place, word in enumerate(sentence):
            is_name = place > 0 and word.istitle() and len(word) > 1
            if not (is_name or word[0].isdigit()):
                words.append(word.casefold())
            elif words[-1:] != [""]:
                words.append("")
    blanks = words.count("")
    return words if len(words) - blanks >= max(_FEWEST_FIXED + 1, 2 * blanks) else _wording(text)


def _signed_pairs(texts: Sequence[str], wordings: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield each text that is another one followed by a few words, together with that one."""
    by_wording = {key: row for row, key in enumerate(wordings.tolist())}
    for row, text in enumerate(texts):
        for sign_off in reversed([*_SIGN_OFF.finditer(text)]):
            if len(_words(text[sign_off.end() :])) > _MOST_SIGNED:
                break
            words = _wording(text[: sign_off.start()])
            if len(words) >= _FEWEST_FIXED and (bare := by_wording.get(_key(words))) is not None:
                yield row, bare


def _overlapping_pairs(texts: Sequence[str]) -> np.ndarray:
    """Return the pairs that share most of their phrases, as two rows.

    A phrase that a crowd of texts has is a formula, and counts for nothing. That also bounds the
    work for each text.
    """
    phrases = list(map(_phrases, texts))
    rows = np.repeat(np.arange(len(texts)), list(map(len, phrases)))
    _, columns, counts = np.unique(np.concatenate(phrases), return_inverse=True, return_counts=True)
    is_telling = counts[columns] <= _CROWD
    rows, columns = rows[is_telling], columns[is_telling]
    sizes = np.bincount(rows, minlength=len(texts))
    has = scipy.sparse.csr_array(
        (np.ones(len(rows), np.int32), (rows, columns)), (len(texts), len(counts))
    )
    is_in, pairs = has.T.tocsr(), []
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        shared = (has[start : start + _ROWS_AT_ONCE] @ is_in).tocoo()
        both = np.stack([start + shared.row, shared.col])
        pairs.append(both[:, shared.data >= np.maximum(_FEWEST_SHARED, sizes[both].max(0) * 0.6)])
    return np.hstack(pairs)


def _phrases(text: str) -> np.ndarray:
    """Return digests of the runs of three words. Like texts keep the same sample of them."""
    words = ["", *_wording(text), ""]
    runs = map(" ".join, zip(words, words[1:], words[2:], strict=False))
    digests = {zlib.crc32(run.encode(errors="replace")) for run in runs}
    return np.array(sorted(digests)[:_SAMPLED_PHRASES], np.uint32)
