"""What long stages print."""

import re
import threading

from keras_mixcal.experiments import stage_display
from keras_mixcal.experiments.stage_display import StageDisplay, progress_bars, stage_progress
from keras_mixcal.progress import report_progress


def test_a_log_names_the_stage_that_is_at_work_also_within_another(capsys):
    with progress_bars() as bars:
        display = StageDisplay(bars, "Auditing")
        for report in [("Outer", 1, 4), ("Inner", 1, 2), ("Inner", 2, 2), ("Outer", 4, 4)]:
            display.report(*report)
            display.print_state()
    assert re.sub(r"\d+ s", "N s", capsys.readouterr().err).splitlines() == [
        "  Outer: 25% after N s",
        "  Inner: 50% after N s",
        "  Inner: N s",
        "  Outer: 25% after N s",
        "  Outer: N s",
        "  Auditing: N s so far",
    ]


def test_reports_print_nothing_by_themselves(capsys, monkeypatch):
    monkeypatch.setattr(stage_display, "SECONDS_BETWEEN_LINES", 3600)
    with stage_progress("Working"):
        for done in range(100):
            report_progress("Stage", done, 100)
    assert not capsys.readouterr().err


def test_a_line_comes_even_while_one_step_takes_long(monkeypatch):
    printed = threading.Event()
    monkeypatch.setattr(stage_display, "SECONDS_BETWEEN_LINES", 0.001)
    monkeypatch.setattr(StageDisplay, "print_state", lambda display: printed.set())
    with stage_progress():
        assert printed.wait(60)


def test_answers_stay_on_stdout_while_a_terminal_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with stage_progress():
        report_progress("Stage", 0, 2)
        print("an answer")
    out, err = capsys.readouterr()
    assert (out, "Stage" in err) == ("an answer\n", True)
