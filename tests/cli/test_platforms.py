"""Code pages, closed pipes, and a GPU that the backend cannot use."""

import os
import subprocess
import sys

import pytest

from keras_mixcal.experiments import machine

PRINTS = """
import click, pathlib, sys
from mixcal_cli.program import main

@main.command()
def talk():
    sys.stdin.read()
    for _ in range(3):
        click.echo("λ = 1, Bär, 猫")
        click.echo("λ", err=True)
    pathlib.Path("finished").touch()

main(["talk"])
"""


def in_code_page(*arguments, **options):
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    return subprocess.run([sys.executable, *arguments], env=environment, input=b"", **options)


def test_a_code_page_gets_what_it_can_hold_and_the_numbers_of_the_rest(tmp_path):
    done = in_code_page("-c", PRINTS, capture_output=True, cwd=tmp_path, check=True)
    assert done.stdout.decode("cp1252").splitlines()[0] == r"\u03bb = 1, Bär, \u732b"
    shown = in_code_page("-m", "mixcal_cli", "fit", "--help", capture_output=True, check=True)
    assert rb"\u03bb-mixup" in shown.stdout


def test_the_work_goes_on_when_the_reader_has_gone(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = in_code_page("-c", PRINTS, stdout=writer, stderr=writer, cwd=tmp_path)
    os.close(writer)
    assert (done.returncode, (tmp_path / "finished").exists()) == (0, True)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for the driver is a shell script")
def test_a_gpu_that_the_backend_cannot_use_is_named_unless_it_was_hidden(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert machine.unused_gpu() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA RTX 4070 (UUID: GPU-1)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "cannot use this machine's NVIDIA RTX 4070, so" in machine.unused_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine.unused_gpu() is None
