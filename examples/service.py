"""A web service in front of the `score` model. Concurrent requests share launches on the device.

    pip install aiohttp
    kernq pipeline add score.json
    python3 service.py 8080

POST /score takes {"x": [256 numbers]}. A request that is repeated with the same Idempotency-Key
header gets the first one's job, even after this service or the broker has restarted.
"""

import socket
import sys
from collections.abc import AsyncIterator

import numpy
from aiohttp import web

import kernq

TIMEOUT_S = 10
HTTP_STATUS: dict[type[kernq.Error], int] = {
    kernq.Invalid: 400,
    kernq.Conflict: 409,
    kernq.TooLarge: 413,
    kernq.Full: 429,
    kernq.NoBroker: 503,
    kernq.Timeout: 504,
}


async def connect(app: web.Application) -> AsyncIterator[None]:
    async with kernq.AsyncClient() as app["queue"]:
        yield


async def score(request: web.Request) -> web.Response:
    try:
        x = numpy.array((await request.json())["x"], numpy.float32)
    except (ValueError, TypeError, KeyError):
        return web.json_response({"error": 'expected {"x": [numbers]}'}, status=400)
    queue: kernq.AsyncClient = request.app["queue"]
    key = request.headers.get("Idempotency-Key")
    try:
        result = await queue.run("score", {"x": x}, key=key, timeout=TIMEOUT_S)
    except kernq.Error as error:
        return web.json_response({"error": str(error)}, status=HTTP_STATUS.get(type(error), 500))
    return web.json_response({"job": result.id, "y": result["y"].tolist()})


def main(port: str = "8080") -> None:
    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.router.add_post("/score", score)
    web.run_app(app, sock=socket.create_server(("127.0.0.1", int(port))))


if __name__ == "__main__":
    main(*sys.argv[1:])
