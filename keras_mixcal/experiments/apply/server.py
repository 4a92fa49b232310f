"""The HTTP side of `mixcal-cli serve`. Only this file needs the extra `serve`."""

import asyncio
import json
import socket
from typing import Any

import python_multipart  # noqa: F401  (or only the first upload would find it missing)
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from keras_mixcal.data.kinds.base import is_npz
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.apply.answering import Answerer, Named
from keras_mixcal.experiments.apply.predictor import ScorePredictor

MAX_BODY_BYTES = 32 * 2**20
MAX_ROWS = 10_000
_MOST_JOINED = 1024
_PAUSE_SECONDS, _MOST_PAUSES = 0.002, 5


class _Queue:
    """Joins the rows that arrive while the model is busy into its next batch."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._busy = answerer, asyncio.Lock()
        self._rows: list[tuple[str, Any]] = []

    async def answer(self, rows: Named) -> list[dict]:
        if not 0 < len(self._rows) < _MOST_JOINED:
            self._rows = []
            self._turn = asyncio.create_task(self._take_turn(self._rows))
        start = len(self._rows)
        self._rows += rows
        return (await asyncio.shield(self._turn))[start : start + len(rows)]

    async def _take_turn(self, rows: Named) -> list[dict]:
        async with self._busy:
            # Clients that were just answered are about to ask again, and small batches are slow.
            for _ in range(_MOST_PAUSES):
                before = len(rows)
                await asyncio.sleep(_PAUSE_SECONDS)
                if len(rows) == before:
                    break
            if rows is self._rows:
                self._rows = []
            return await asyncio.to_thread(self._answerer.of_rows, rows)


def server_of(answerer: Answerer) -> uvicorn.Server:
    """Return a server that has `POST /predict` and `GET /health`, and is yet to be run."""
    app = FastAPI(openapi_url=None)  # its pages would load scripts from the internet
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    predictor, queue = answerer.predictor, _Queue(answerer)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        are_files = request.headers.get("content-type", "").lower().startswith("multipart/")
        inputs = await _inputs_in(request, are_files)
        if are_files and (predictor.kind is not IMAGES or any(is_npz(n) for n, _ in inputs)):
            records = await asyncio.to_thread(answerer.of_files, inputs)
        elif isinstance(predictor, ScorePredictor):  # other rows could make logits of probabilities
            records = await asyncio.to_thread(answerer.of_rows, inputs)
        else:
            records = await queue.answer(inputs)
        status = 422 if records and all("error" in record for record in records) else 200
        return Response(json.dumps({"predictions": records}), status, media_type="application/json")

    @app.get("/health")
    async def health() -> Any:
        return {"status": "ok", "classes": predictor.class_names, "reading": predictor.reading}

    return uvicorn.Server(uvicorn.Config(app, log_level="warning"))


async def _inputs_in(request: Request, are_files: bool) -> Named:
    try:
        if are_files:
            async with request.form() as form:
                parts: list[Any] = [part for _, part in form.multi_items()]
                if parts and not any(isinstance(part, str) for part in parts):
                    return [(part.filename, await part.read()) for part in parts]
        else:
            match await request.json():
                case {"inputs": list(rows), **others} if 0 < len(rows) <= MAX_ROWS and not others:
                    return [(f"inputs[{at}]", row) for at, row in enumerate(rows)]
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"The body is neither JSON nor a form: {error}.") from error
    raise HTTPException(400, f'Send only files, or only {{"inputs": [1 to {MAX_ROWS:,} rows]}}.')


def listener_on(host: str, port: int) -> socket.socket:
    """Return a listening socket, or say why the address cannot be had."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"Cannot listen: {error.strerror}. Change `port` or `host`.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener
