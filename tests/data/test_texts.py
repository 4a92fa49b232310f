"""Which texts are copies of each other, and which are English."""

import itertools

import numpy as np
import pytest

from keras_mixcal.data.groups.texts import TextSearch
from keras_mixcal.data.language import is_english

MESSAGE = "Dear Anna, your parcel 4711 won't reach the depot before next week."
STORY = (
    "I bought something online a few days ago and sent the money at once, but the seller says "
    "that it is still not there. How long does a transfer take?"
)
VERBS = ["find", "change", "block", "renew", "order", "return", "share", "print"]
THINGS = ["card", "pin", "account", "address", "statement", "limit", "loan", "password"]
QUESTIONS = [f"How do I {verb} my {thing}?" for verb, thing in itertools.product(VERBS, THINGS)]


def groups_of(*texts):
    return TextSearch(np.array(texts, object)).copies()


@pytest.mark.parametrize(
    ("text", "copy"),
    [
        (MESSAGE, MESSAGE.upper()),
        (MESSAGE, "dear anna your parcel 4711 wont reach the depot before next week!!"),
        (MESSAGE, MESSAGE.replace("4711", "12,003")),
        (MESSAGE, MESSAGE.replace("Anna", "Mary Jones").replace("4711", "8")),
        (MESSAGE, f"{MESSAGE}\n\nBest regards,\nTom Berg\nAcme Ltd"),
        ("Where has my new card gone", "Where has my new card gone Sent from my phone"),
        (STORY, f"Hello, {STORY.replace('seller', 'shop')}"),
        ("我的订单123还没有到，请帮我查一下", "我的订单98还没有到。请帮我查一下！"),
        ("Где моя карта?", "где моя карта"),
    ],
)
def test_a_near_copy_joins_its_text_and_no_other(text, copy):
    first, second, *others = groups_of(text, copy, *QUESTIONS)
    assert first == second
    assert len({first, *others}) == 1 + len(QUESTIONS)


def test_short_texts_that_differ_in_what_they_say_stay_apart():
    texts = ["1 star", "5 stars", "error 404", "error 500", "👍", "👎", "ok 👍", "ok 👎", "", "?"]
    texts += ["Call Anna", "Call Tom", "काम", "कम"]
    assert len(set(groups_of(*texts))) == len(texts)


@pytest.mark.parametrize("frame", [f"{{}}\n\n{STORY}", f"{STORY} {{}}"])
def test_a_formula_that_many_texts_share_joins_none_of_them(frame):
    assert len(set(groups_of(STORY, *map(frame.format, QUESTIONS)))) == 1 + len(QUESTIONS)


def test_a_template_is_one_group_however_often_it_is_filled_in():
    names = ("".join(letters).title() for letters in itertools.product("abcdef", repeat=3))
    assert set(groups_of(*(MESSAGE.replace("Anna", name) for name in names))) == {0}


KNOWN = {*"".join(QUESTIONS).lower().replace("?", " ").split(), "tablets", "no", "mi", "de"}


@pytest.mark.parametrize(
    "text",
    [
        "How do I blcok my crad?",
        "Xiaomi Redmi Note 12 Pro 256GB",
        "metformin hydrochloride 500mg tablets",
        "kubectl and kubelet segfault with crashloopbackoff",
        "block www.acme.example/a/b @acme #fail",
        "my card 😡😡",
    ],
)
def test_typos_names_and_jargon_are_english(text):
    assert is_english(np.array([text, ""], object), KNOWN)


@pytest.mark.parametrize(
    "text",
    [
        "我的卡丢了",
        "Где моя карта?",
        "أين بطاقتي؟",
        "No puedo usar mi tarjeta",
        "ICH HABE MEINE KARTE VERLOREN",
        "😡😡",
    ],
)
def test_a_tenth_of_the_texts_in_another_language_is_not_english(text):
    assert not is_english(np.array(QUESTIONS + [text] * 8, object), KNOWN)
    assert is_english(np.array([*QUESTIONS, text], object), KNOWN)
