"""Runs the guide's commands, and renews each output that the guide no longer shows rightly.

An output may be wrapped, and shortened with "…". One that has changed is put in whole.
"""

import argparse
import atexit
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from make_pictures import PICTURES, photograph
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from keras_mixcal.data import load_dataset

ROOT = Path(__file__).resolve().parents[1]
COMMAND_AND_OUTPUT = re.compile(
    r"```sh\n((?:mixcal-cli|curl) [^\n]+)\n```\n\n```text\n(.*?)```", re.DOTALL
)
POOL_LABELS = {}


def write_photos(trashnet):
    shutil.copytree(trashnet / "photos", "photos")
    rows = [f"{path},{path.parent.name}\n" for path in sorted(Path("photos").glob("*/*"))]
    Path("photos.csv").write_text("filename,class\n" + "".join(rows))
    for path in sorted(trashnet.glob("new-photos/*/*"))[::10]:
        folder = Path("new-photos", path.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    shutil.copy(min(Path("new-photos/glass").iterdir()), "bottle.jpg")
    Image.fromarray(load_sample_images().images[1]).save("flower.jpg")


def write_pool(trashnet):
    """Half of the new photos lose their labels, and a table lists the others with their light."""
    Path("pool").mkdir()
    Path("test").mkdir()
    rows = []
    for number, path in enumerate(sorted(trashnet.glob("new-photos/*/*"))):
        if number % 2:
            shutil.copy(path, pooled := Path("pool", f"{number * 7919 % 10_000:04}.jpg"))
            POOL_LABELS[pooled.name] = path.parent.name
        else:
            light = "dim" if np.mean(Image.open(path)) < 150 else "bright"
            rows.append((shutil.copy(path, "test"), path.parent.name, light))
    pd.DataFrame(rows, columns=["path", "label", "light"]).to_csv("test.csv", index=False)


def write_texts(banking77):
    messages = pd.read_csv(banking77).set_axis(["text", "label"], axis=1)
    messages.groupby("label").sample(10, random_state=0).to_csv("messages.csv", index=False)
    new = [
        "My card has still not arrived",
        "I paid twice for one coffee",
        "How long do I boil an egg?",
    ]
    pd.DataFrame({"text": new}).to_csv("inbox.csv", index=False)


def write_tables(telco):
    customers = pd.read_csv(telco)
    customers[:6000].to_csv("customers.csv", index=False)
    new = customers[6000:].drop(columns="Churn")
    new.to_csv("new-customers.csv", index=False)
    later = new.replace({"Contract": {"Two year": "24 months"}})
    later["MonthlyCharges"] *= 1.15
    later.to_csv("later-customers.csv", index=False)


def write_digits():
    x, y = load_digits(return_X_y=True)
    np.savez("vectors.npz", x_train=x[:-3], y_train=y[:-3])
    np.savez("new.npz", x=x[-3:])
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Flatten(), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    train = load_dataset("digits").train
    model.fit(train.images, train.labels, epochs=10, verbose=0)
    model.save("mine.keras")


def write_scores():
    shutil.copy(ROOT / "examples/scores.csv", ".")
    Path("new.csv").write_text("id,prob_ok,prob_fraud\na,0.999,0.001\nb,0.9,0.1\nc,0.02,0.98\n")
    Path("costs.csv").write_text(",ok,fraud\nok,0,2\nfraud,50,0\n")


def output_of(command):
    """Run a command, and do what its reader would do next."""
    program, *words = shlex.split(command)
    process = subprocess.Popen(
        [*([sys.executable, "-m", "mixcal_cli"] if program == "mixcal-cli" else [program]), *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env={**os.environ, "COLUMNS": "100", "PYTHONUNBUFFERED": "1", "TF_CPP_MIN_LOG_LEVEL": "3"},
    )
    output = ""
    for line in process.stdout:
        output += re.sub(r" +\n", "\n", line.rstrip("\n") + "\n")
        if words[0] == "serve" and "http://" in line:
            atexit.register(process.terminate)
            return output
    if process.wait() != 0:
        sys.exit(f"{command}\n{output}")
    if words[0] == "label":
        rows = pd.read_csv(file := Path(words[-1], "labels.csv"))
        rows["label"] = [POOL_LABELS[Path(path).name] for path in rows["path"]]
        rows.to_csv(file, index=False)
    if program == "curl":  # so that the server's log has something to monitor
        files = (f"-Ffile=@{path}" for path in sorted(Path("new-photos").glob("*/*")))
        subprocess.run(["curl", *files, words[-1]], capture_output=True, check=True)
    return output


def renewed(match):
    command, shown = match.groups()
    output = output_of(command)
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("…"))
    if re.fullmatch(".*".join(pieces), " ".join(output.split())):
        return match[0]
    print(f"Renewed: {command}")
    return f"```sh\n{command}\n```\n\n```text\n{output}```"


def photograph_part(report, title, name, height):
    """Take a picture of a report from one of its headings on."""
    page = Path(report, "report.html").read_text(encoding="utf-8")
    part = page[re.search(f"<h2[^>]*>{title}", page).start() :]
    shown = page[: page.index("<h1>")] + part[: part.index("<h2", 1)]
    Path("part.html").write_text(shown, encoding="utf-8")
    photograph(Path("part.html"), PICTURES / name, height)


def photograph_pages():
    photograph(Path("runs/photos-mit-a/report.html"), PICTURES / "report.png", height=820)
    photograph_part("runs/photos-mit-a", "The heads that", "heads.png", 700)
    photograph_part("runs/photos-mit-a", "How much can", "automated.png", 800)
    if Path("old-and-new").exists():
        photograph(Path("round-1/label.html"), PICTURES / "label.png", height=560)
        photograph_part("old-and-new", "Fixed", "fixed.png", 600)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trashnet", type=Path, help="a folder with `photos` and `new-photos`")
    parser.add_argument("banking77", type=Path, help="its training part, as texts and labels")
    parser.add_argument("telco", type=Path, help="IBM's table of a telephone company's customers")
    parser.add_argument("--pages", nargs="+", help="renew only these, such as guide/photos.md")
    parser.add_argument("--work", type=Path, default="runs/outputs", help="a new folder to run in")
    asked = parser.parse_args()
    trashnet, banking77, telco = map(Path.resolve, (asked.trashnet, asked.banking77, asked.telco))
    asked.work.mkdir(parents=True)
    os.chdir(asked.work)
    write_photos(trashnet)
    write_pool(trashnet)
    write_texts(banking77)
    write_tables(telco)
    write_digits()
    write_scores()
    # In the order of the manual, since later pages use the runs of earlier ones.
    contents = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    for name in asked.pages or re.findall(r"index\.md|guide/\S+\.md", contents):
        page = ROOT / "docs" / name
        text = COMMAND_AND_OUTPUT.sub(renewed, page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
    photograph_pages()
