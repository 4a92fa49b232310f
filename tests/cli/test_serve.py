"""`serve` answers as `predict --json` does, and `monitor` reads its log as it reads the inputs."""

import asyncio
import contextlib
import http.client
import io
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_mixcal as mixcal
from keras_mixcal.experiments import PredictionSettings
from keras_mixcal.experiments.apply import server
from keras_mixcal.experiments.apply.answering import Answerer
from support import (
    blobs,
    drawn_logits,
    mlp,
    run_cli,
    write_images,
    write_text_encoder,
    write_transformer,
)

pytestmark = pytest.mark.filterwarnings("ignore::keras_mixcal.CalibrationWarning")
ROWS = 30
QUICK = {"method": "erm", "epochs": 2, "verbose": False}


def photos():
    write_images("photos", {"ant": 15, "bee": 15}, side=40)
    mixcal.fit("photos", "run", model=write_transformer("dino", depth=1), image_size=40, **QUICK)
    files = sorted(write_images("new", {"": ROWS - 10}, side=40, seed=1).iterdir())
    files += [Path(shutil.copy(file, f"new/copy-{file.name}")) for file in files[:10]]
    Path("new/broken.png").write_text("no picture")
    return "run", [*files, Path("new/broken.png")], None


def texts():
    rng, words = np.random.default_rng(0), [["my", "card", "is", "lost"], ["where", "the", "7"]]
    messages = [" ".join(rng.choice(words[row % 2], 9)) for row in range(40 + ROWS)]
    model = write_text_encoder("bert")
    mixcal.fit(messages[:40], "run", labels=["lost", "where"] * 20, model=model, **QUICK)
    pd.DataFrame({"text": messages[40:]}).to_csv("new.csv", index=False)
    return "run", [Path("new.csv")], messages[40:]


def table():
    rng, label = np.random.default_rng(0), np.arange(120) % 2
    rows = {"spent": rng.normal(3 * label).round(3), "plan": rng.choice(["a", "b"], 120)}
    mixcal.fit(pd.DataFrame(rows | {"label": label}), "run", **QUICK)
    new = [
        {"id": f"c{n}", "plan": "a", "spent": [n / 10, None, "much"][n % 16 // 7], "group": n // 2}
        for n in range(2 * ROWS)
    ]
    pd.DataFrame(new).to_csv("new.csv", index=False)
    return "run", [Path("new.csv")], new


def vectors():
    mixcal.calibrate(mlp(), *blobs(120), class_names=list("abc")).save("model.keras")
    np.savez("new.npz", x=(x := blobs(ROWS, seed=1)[0]))
    return "model.keras", [Path("new.npz")], x.tolist()


def scores():
    labels, logits = drawn_logits(200 + ROWS, 3)
    frame = pd.DataFrame(logits, columns=["logit_0", "logit_1", "logit_2"])
    frame[:200].assign(label=labels[:200]).to_csv("old.csv", index=False)
    run_cli("calibrate", "old.csv", "--out", "calibrated")
    frame[200:].to_csv("new.csv", index=False)
    return "calibrated", [Path("new.csv")], frame[200:].to_dict("records")


@pytest.fixture(scope="module")
def made():
    """Each kind's folder, target, new files and the same rows for JSON, made when first needed."""
    return {}


@pytest.fixture
def case(made, tmp_path_factory, monkeypatch, undrawn_reports):
    def enter(make):
        if make not in made:
            monkeypatch.chdir(folder := tmp_path_factory.mktemp(make.__name__))
            made[make] = folder, *make()
        monkeypatch.chdir(made[make][0])
        return made[make][1:]

    return enter


@contextlib.contextmanager
def serving(target, log=None, **settings):
    """Yields a client of a real server, on a free port of this machine."""
    running = server.server_of(Answerer(PredictionSettings(Path(target), **settings), log))
    with server.listener_on("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            running.should_exit = True
            thread.join()


def upload(client, *files):
    named = [(str(f), f.read_bytes()) if isinstance(f, Path) else f for f in files]
    return client.post("/predict", files=[("files", file) for file in named])


def send(client, *rows):
    return client.post("/predict", content=json.dumps({"inputs": rows}))


def records_of(response, status=200):
    assert response.status_code == status, response.text
    assert str(Path(tempfile.gettempdir(), tempfile.gettempprefix())) not in response.text
    return json.loads(response.text, parse_constant=pytest.fail)["predictions"]


def printed(*words):
    return json.loads(run_cli(*words, "--json", MIXCAL_CACHE_GB="0").stdout)


def roughly(value):
    """Another size of batch may round the last digit otherwise."""
    if isinstance(value, dict):
        return {key: roughly(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=2e-5) if isinstance(value, float) else value


def nameless(records):
    return [{key: value for key, value in record.items() if key != "path"} for record in records]


@pytest.mark.parametrize("make", [photos, texts, table, vectors, scores])
def test_the_answers_are_predicts_and_the_log_is_as_good_as_the_inputs(
    make, case, tmp_path, monkeypatch
):
    target, files, rows = case(make)
    monkeypatch.setenv("MIXCAL_CACHE", str(tmp_path / "cache"))
    flags = "--top-k", 2, "--coverage", 0.8, "--min-confidence", 0.6
    expected = printed("predict", target, *files, *flags)["predictions"]
    assert {"class", "top", "set", "abstain"} <= expected[0].keys()
    log = tmp_path / "log"
    with serving(target, log, top_k=2, coverage=0.8, min_confidence=0.6) as client:
        assert expected[0]["class"] in client.get("/health").json()["classes"]
        assert records_of(upload(client, *files)) == roughly(expected)
        watched = printed("monitor", target, log, "--out", tmp_path / "page")
        if rows is not None:
            answers = records_of(send(client, *rows))
            assert nameless(answers) == roughly(nameless(expected))
            assert answers[3]["path"] == ("c3" if make is table else "inputs[3]")
    assert not (tmp_path / "cache").exists()
    assert watched == roughly(printed("monitor", target, *files))
    assert watched["unreadable"] == {photos: 1, table: 6}.get(make, 0)
    assert ("plan" in [column["name"] for column in watched["moved_columns"]]) == (make is table)
    if make in (photos, table):  # copies, and declared groups
        alone = printed("monitor", target, log, "--group-by", "none")
        assert watched["effective_rows"] < alone["effective_rows"] == alone["rows"]


@pytest.mark.parametrize(
    ("make", "bad_rows"),
    [
        (texts, [7, None, ["a", "b"], {"note": "lost"}]),
        (table, [{"spent": 1}, {"spent": "much", "plan": "a"}, [1], "a", None]),
        (vectors, [[1, 2], [1, 2, 3, "4"], [1, 2, 3, float("nan")], [1e39] * 4, [3e38] * 4, 1, {}]),
        (scores, [{"logit_0": 1}, {f"logit_{k}": "x" for k in range(3)}, [1, 2], None, "a"]),
    ],
)
def test_a_bad_row_gets_its_own_error(make, bad_rows, case):
    target, _, (good, *_) = case(make)
    with serving(target) as client:
        (expected,) = nameless(records_of(send(client, good)))
        for bad in bad_rows:
            first, refused, last = records_of(send(client, good, bad, good))
            assert nameless([first, last]) == roughly([expected] * 2)
            assert refused == {"path": "inputs[1]", "error": refused["error"]}
            assert records_of(send(client, bad), 422)[0]["error"] == refused["error"]
        if make is vectors:  # four rows of one number are not one row of four
            assert len(records_of(send(client, *good), 422)) == 4


@pytest.mark.parametrize("make", [photos, texts, table, vectors, scores])
def test_nothing_that_a_request_names_is_opened(make, case):
    target, (file, *_), _ = case(make)
    names = [str(file), str(file.absolute()), file.absolute().as_uri()]
    with serving(target) as client:
        for name in names:
            (record,) = send(client, name).json()["predictions"]
            assert ("class" in record) == (make is texts)  # to which the name is a text
            (record,) = records_of(upload(client, (name, b"")), 422)
            assert record["path"] == name
        listing = f"path,label\n{file.absolute()},ant\n".encode()
        assert len(records_of(upload(client, ("listing.csv", listing)), 422)) == 1
    assert file.stat().st_size


def test_several_files_are_named_as_predict_names_them_and_a_bad_one_stands_alone(case):
    target, (file,), _ = case(table)
    pd.read_csv(file).drop(columns="id")[:2].to_parquet("more.parquet")
    expected = printed("predict", target, file, "more.parquet")["predictions"]
    with serving(target) as client:
        *records, bad = records_of(upload(client, file, Path("more.parquet"), ("b.csv", b"a\n1")))
    assert records == roughly(expected)
    assert bad["error"].startswith("b.csv lacks the columns 'spent', 'plan'")


def test_photos_need_no_ending_and_one_past_the_limit_stands_alone(case, monkeypatch):
    target, (file, *_), _ = case(photos)
    monkeypatch.setattr("keras_mixcal.data.image_files.MAX_PIXELS", 2000)
    Image.new("L", (50, 50)).save(large := io.BytesIO(), "png")
    pixels = np.asarray(Image.open(file))
    np.savez(array := io.BytesIO(), x=pixels[None])
    with serving(target) as client:
        files = ("blob", file.read_bytes()), ("large.png", large.getvalue())
        good, refused = records_of(upload(client, *files))
        others = records_of(upload(client, ("x.npz", array.getvalue()), file))
        others += records_of(send(client, pixels.tolist()))
    assert "which is the limit" in refused["error"]
    assert nameless(others) == roughly(nameless([good] * 3))


def test_a_malformed_request_is_told_why(case):
    bodies = [b"", b"{", b"\xff\xfe\xfd", b"[" * 10**5, b"[1]", b"{}", b'{"inputs": "new.csv"}']
    bodies += [b'{"inputs": []}', b'{"inputs": [[1, 2, 3]], "top_k": 2}']
    requests = [{"content": body} for body in bodies]
    requests += [
        {"json": {"inputs": [0] * (server.MAX_ROWS + 1)}},
        {"files": {"file": ("a.csv", b"1")}, "data": {"path": "new.csv"}},
        {"files": [("file", ("a.csv", b"1"))] * 1001},
        {"content": b"text", "headers": {"content-type": "multipart/form-data"}},
        {"content": b"text", "headers": {"content-type": "multipart/form-data; boundary=b"}},
    ]
    with serving(case(scores)[0]) as client:
        for request in requests:
            response = client.post("/predict", **request)
            assert (response.status_code, list(response.json())) == (400, ["detail"])


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=b"])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_past_the_limit_is_refused_before_its_end(kind, is_chunked, case, monkeypatch):
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 1000)
    headers = {"transfer-encoding": "chunked"} if is_chunked else {"content-length": 1001}
    with serving(case(scores)[0]) as client:
        connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
        connection.request("POST", "/predict", headers=headers | {"content-type": kind})
        if is_chunked:
            connection.send(b"3e9\r\n" + b" " * 0x3E9 + b"\r\n")
        assert connection.getresponse().status == 413
        connection.close()
        assert len(records_of(send(client, [1, 2, 3]))) == 1


def test_waiting_requests_share_a_batch_and_each_gets_its_own_rows(case, monkeypatch):
    target, _, rows = case(table)
    answerer, sizes = Answerer(PredictionSettings(Path(target))), []
    requests = [[(f"{n}", row) for row in rows[n : 2 * n]] for n in range(1, 9)] + [[("bad", {})]]
    alone, of_rows = list(map(answerer.of_rows, requests)), answerer.of_rows
    monkeypatch.setattr(answerer, "of_rows", lambda rows: sizes.append(len(rows)) or of_rows(rows))
    monkeypatch.setattr(server, "_MOST_JOINED", 20)

    async def together():
        return await asyncio.gather(*map(server._Queue(answerer).answer, requests))

    assert asyncio.run(together()) == roughly(alone)
    assert sizes == [21, 16]


def test_a_log_outlives_a_kill_a_restart_and_its_rotation(case, tmp_path):
    target, _, rows = case(scores)
    log, old = tmp_path / "log.jsonl", tmp_path / "old"
    with serving(target, log) as client:
        send(client, *rows)
        whole = log.read_bytes()
        log.write_bytes(whole + whole.splitlines()[-1][:200])
        watched = run_cli("monitor", target, log, "--json")
    assert json.loads(watched.stdout)["rows"] == ROWS
    assert "broken" not in watched.stderr
    with serving(target, log) as client:
        send(client, *rows[:5])
        log.rename(old)
        send(client, *rows[:2])
        with pytest.warns(UserWarning, match=r"Line 3 of .*old is broken"):
            result = mixcal.experiments.monitor(PredictionSettings(Path(target)), [old, log])
        assert result["rows"] == ROWS + 7
        log.write_text("mine")
        with pytest.warns(UserWarning, match="missing from the log"):
            assert len(records_of(send(client, *rows))) == ROWS
    assert old.read_bytes().startswith(whole)
    assert log.read_text() == "mine"


def refusal(*words):
    result = run_cli(*words)
    assert result.exit_code == 2
    return result.stderr


def test_only_the_models_own_log_is_written_or_read(case, tmp_path):
    target, (file,), _ = case(scores)
    run_cli("calibrate", "old.csv", "--method", "vector", "--out", other := tmp_path / "other")
    Answerer(PredictionSettings(other), theirs := tmp_path / "theirs")
    Answerer(PredictionSettings(Path(target)), ours := tmp_path / "ours")
    for path, cause in ((theirs, "the log of another model"), (file, "no log of `serve`")):
        before = path.read_bytes()
        assert cause in refusal("serve", target, "--port", 0, "--log", path)
        assert cause in refusal("monitor", target, ours, path)
        assert path.read_bytes() == before
    assert "Leave out --group-by" in refusal("monitor", target, ours, "--group-by", "site")
    ours.write_bytes(ours.read_bytes() + theirs.read_bytes())
    assert "another model" in refusal("monitor", target, ours)


@pytest.mark.filterwarnings("ignore:.*holds no calibrator")
def test_what_cannot_work_is_refused_at_the_start(case, tmp_path, monkeypatch):
    target = case(scores)[0]
    assert "estimate --class-shares" in refusal("serve", target, "--port=0", "--class-shares=auto")
    mlp().save(raw := tmp_path / "raw.keras")
    assert "Leave out --log" in refusal("serve", raw, "--port=0", "--log", tmp_path / "log")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port})). Change --port" in refusal("serve", target, "--port", port)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    monkeypatch.delitem(sys.modules, server.__name__)
    monkeypatch.delattr(sys.modules[server.__package__], "server")
    assert "keras-mixcal[serve]" in refusal("serve", target, "--port=0")


def test_the_command_listens_on_loopback_and_warns_from_its_threads(case):
    words = ["serve", case(scores)[0], "--port", "0", "--top-k", "3", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    row = {"logit_0": 0.2, "logit_1": 0.3, "logit_2": 0.5}
    with subprocess.Popen([sys.executable, "-m", "mixcal_cli", *words], **pipes) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert len(records_of(send(client, *[row] * 10))[0]["top"]) == 3
        finally:
            process.terminate()
        assert "Warning: The outputs were taken for logits" in process.stderr.read()
