"""Compares the throughput of `mixcal-cli serve` with that of `predict`, and watches its memory.

    python benchmarks/serving.py RUN INPUTS [--rows-per-request 1,64] [--requests 10000]

INPUTS is a folder of photos, which are uploaded, or a CSV file, whose rows are sent as JSON.

`predict` is timed inside this process, from files to JSON, without the seconds that it takes to
start and with no feature cache. The server keeps a log, and its 8 clients share its machine. Both
are warmed up on the same inputs and then timed in turns. The memory is the server's resident set,
over requests of the first size in the list. It needs psutil.
"""

import argparse
import asyncio
import contextlib
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as the program does
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from keras_mixcal.experiments import PredictionSettings
from keras_mixcal.experiments.apply.run import open_predictor

CLIENTS = 8


def request_of(inputs: Sequence) -> bytes:
    """Return the bytes of a request, so that a client has next to no work left."""
    if isinstance(inputs[0], Path):
        start = '--cut-here\r\nContent-Disposition: form-data; name="files"; filename="{}"\r\n\r\n'
        parts = (start.format(path.name).encode() + path.read_bytes() + b"\r\n" for path in inputs)
        kind, body = "multipart/form-data; boundary=cut-here", b"".join(parts) + b"--cut-here--\r\n"
    else:
        kind, body = "application/json", json.dumps({"inputs": inputs}).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def answered(port: int, requests: Iterator[bytes]) -> int:
    """Let the clients share some requests, and return how many rows got a class."""

    async def client() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        rows = 0
        for request in requests:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            assert head.split()[1] == b"200", body
            rows += body.count(b'"top"')
        writer.close()
        return rows

    async def clients() -> int:
        return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))

    return asyncio.run(clients())


@contextlib.contextmanager
def serving(run: Path, log: Path) -> Iterator[tuple[psutil.Process, int]]:
    command = [sys.executable, "-m", "mixcal_cli", "serve", run, "--port", "0", "--log", log]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            yield psutil.Process(server.pid), int(url.rpartition(":")[2])
        finally:
            server.terminate()


def sample_of(source: Path, count: int | None, work: Path) -> tuple[list, list[Path]]:
    """Return some inputs, and the files that give `predict` the same ones."""
    if source.is_dir():
        photos = sorted(path for path in source.rglob("*") if path.is_file())
        photos = photos[:: max(len(photos) // (count or 64), 1)][: count or 64]
        return photos, photos
    with source.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    rows = list(itertools.islice(itertools.cycle(rows), count or 1024))
    with (work / "inputs.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return rows, [work / "inputs.csv"]


def main(asked: argparse.Namespace, work: Path) -> None:
    os.environ |= {"MIXCAL_CACHE": str(work / "cache"), "MIXCAL_CACHE_GB": "0"}
    inputs, files = sample_of(asked.inputs, asked.rows, work)
    requests = {
        size: [request_of(inputs[at : at + size]) for at in range(0, len(inputs), size)]
        for size in map(int, asked.rows_per_request.split(","))
    }
    with serving(asked.run, work / "log") as (server, port):
        predictor = open_predictor(PredictionSettings(asked.run))
        rates: dict[int | None, list[float]] = {size: [] for size in (None, *requests)}
        for _ in range(1 + asked.turns):
            for size, found in rates.items():
                started = time.perf_counter()
                if size is None:
                    rows = json.dumps(list(predictor.predict(files))).count('"top"')
                else:
                    rows = answered(port, iter(requests[size]))
                assert rows == len(inputs)
                found.append(rows / (time.perf_counter() - started))
        of_predict = rates.pop(None)[1:]
        print(
            f"{asked.run}, {len(inputs):,} inputs: predict {statistics.median(of_predict):,.1f}/s"
        )
        for size, (_, *found) in rates.items():
            ratio = statistics.median(a / b for a, b in zip(found, of_predict, strict=True))
            print(f"  {size:>4} a request: {statistics.median(found):,.1f}/s, {ratio:.2f} of that")

        stream, megabytes = itertools.cycle(next(iter(requests.values()))), []
        for _ in range(10 if asked.requests else 0):
            answered(port, itertools.islice(stream, asked.requests // 10))
            megabytes.append(f"{server.memory_info().rss / 1e6:.0f}")
        if megabytes:
            print(f"  MB after each tenth of {asked.requests:,} requests:", *megabytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--rows", type=int, help="in each turn: 64 photos, or 1,024 rows")
    parser.add_argument("--rows-per-request", default="1,64")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--requests", type=int, default=10_000, help="0 leaves out the memory")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
