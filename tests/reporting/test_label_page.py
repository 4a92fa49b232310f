"""The page for labelling, worked by keyboard in Chromium, with 500 rows and 100 classes."""

import time

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.data.label_files import Question, as_table, read_answers
from keras_mixcal.experiments import store

pytestmark = pytest.mark.browser
HOSTILE = '=1+1, "so" </script><img src=x onerror=alert(1)>\nمرحبا'
CLASSES = [*(f"topic_{n}" for n in range(98)), "-<b>x</b>", "lost card"]


class Page:
    def __init__(self, browser, folder, questions, classes=CLASSES, columns=()):
        self.browser, self.folder = browser, folder
        store.questions.write(folder, questions, classes, columns, "mixcal-cli fit data")
        saving = {"behavior": "allow", "downloadPath": str(folder / "saved")}
        browser.execute_cdp_cmd("Browser.setDownloadBehavior", saving)
        browser.get((folder / "label.html").as_uri())

    def type(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def control(self, key):
        held = ActionChains(self.browser).key_down(Keys.CONTROL)
        held.send_keys(key).key_up(Keys.CONTROL).perform()

    def text(self, name):
        return self.browser.find_element("id", name).get_attribute("textContent")

    def saved(self):
        self.control("s")
        file = self.folder / "saved" / "labels.csv"
        for _ in range(300):
            if file.exists() and file.stat().st_size:
                break
            time.sleep(0.1)
        return file.rename(self.folder / "taken.csv")

    def labels(self, columns=()):
        return [answer.label for answer in read_answers(self.saved(), columns)]


def test_keys_label_skip_drop_and_undo_and_a_reload_loses_nothing(browser, tmp_path):
    questions = [
        Question(f"m{n}", CLASSES[n % 100], 0.4, "unsure", [f"{HOSTILE} {n}"]) for n in range(500)
    ]
    page = Page(browser, tmp_path, questions, columns=["text"])
    assert page.text("row") == f"{HOSTILE} 0"
    assert page.saved().read_bytes() == (tmp_path / "labels.csv").read_bytes()

    page.type(Keys.ENTER, "card LO", Keys.ENTER, Keys.RIGHT, Keys.DELETE, "topic 7", Keys.ENTER)
    page.type(
        "=new, one", Keys.ENTER, "2", Keys.DOWN, Keys.DOWN, Keys.ENTER, "topic_50", Keys.ENTER
    )
    assert page.text("count") == "8 of 500 done"
    browser.refresh()
    assert (page.text("count"), page.text("place")) == ("8 of 500 done", "Row 10")
    page.control("z")
    page.type("=NEW", Keys.ENTER, Keys.LEFT, Keys.LEFT, "<b>", Keys.ENTER, Keys.ENTER)
    page.type(Keys.ENTER * 491, Keys.ENTER)
    assert (page.text("count"), page.text("place")) == ("499 of 500 done", "The end")

    labels = ["topic_0", "lost card", "", None, "topic_7", "=new, one", "topic_0", "-<b>x</b>"]
    labels += ["=new, one", *(question.suggested for question in questions[9:])]
    header, lines = as_table(questions, ["text"])
    for line, label in zip(lines, labels, strict=True):
        line[-2:] = label, "yes" if label is None else ""
    write_csv(tmp_path / "expected.csv", header, lines)
    assert page.saved().read_bytes() == (tmp_path / "expected.csv").read_bytes()
    assert browser.get_log("browser") == []


def test_a_suspect_keeps_its_label_on_enter_and_digits_find_numbered_classes(browser, tmp_path):
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8, 1)
    questions = [Question(f"row {n}", "3", 0.9, "suspect", (), pixels, "", "8") for n in range(500)]
    page = Page(browser, tmp_path, questions, classes=list(map(str, range(100))))
    assert browser.execute_script("return document.images[0].naturalWidth") == 8
    page.type(Keys.ENTER, Keys.DOWN, Keys.ENTER, "12", Keys.ENTER, "1", Keys.ENTER)
    assert page.labels() == ["8", "3", "12", "1"]
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_two_tabs_of_one_page_share_their_answers(browser, tmp_path):
    questions = [Question(f"c{n}", "topic_1", 0.5, "random", ["7", HOSTILE]) for n in range(3)]
    page = Page(browser, tmp_path, questions, ["lost card", "topic_1"], ["age", "<i>note</i>"])
    assert page.text("row") == f"age7<i>note</i>{HOSTILE}"
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get((tmp_path / "label.html").as_uri())
    page.type("1")  # with few classes, the digits do not follow the suggestion
    browser.close()
    browser.switch_to.window(first)
    page.type(Keys.ENTER)
    assert page.labels() == ["lost card", "topic_1"]
