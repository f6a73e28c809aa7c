"""Starts a server, has clients stream chat answers from it, and prints its speed as JSON.

usage: serve_load.py PROMPTS CLIENTS COMMAND...

PROMPTS is JSON Lines of request bodies. Each client takes the next once it has its answer. COMMAND
gets `--port`. The clients are plain sockets, as they share the server's cores.
"""

import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Body = dict[str, Any]


async def ask(port: int, body: Body) -> tuple[float, int]:
    """The seconds to the first token, and how many there were."""
    text = json.dumps(
        {**body, "stream": True, "stream_options": {"include_usage": True}}
    )
    start, first, tokens = time.perf_counter(), 0.0, 0
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
    if b" 200 " not in await reader.readline():
        raise ConnectionError("the server is not ready")
    async for line in reader:
        if line.startswith(b"data: {") and (not first or b'"usage":{' in line):
            chunk = json.loads(line.removeprefix(b"data: "))
            tokens = chunk.get("usage", {}).get("completion_tokens", 0)
            if not first and any(it["delta"].get("content") for it in chunk["choices"]):
                first = time.perf_counter() - start
    writer.close()
    return first, tokens


async def client(port: int, bodies: Iterator[Body]) -> list[tuple[float, int]]:
    return [await ask(port, body) for body in bodies]


async def measure(
    server: subprocess.Popen[bytes], port: int, bodies: list[Body], clients: int
) -> Body:
    while True:
        try:
            await ask(
                port, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
            )
            break
        except ConnectionError:
            if server.poll() is not None:
                sys.exit("the server has ended")
            await asyncio.sleep(0.1)
    start, queue = time.perf_counter(), iter(bodies)
    done = await asyncio.gather(*(client(port, queue) for _ in range(clients)))
    seconds, answers = (
        time.perf_counter() - start,
        [one for each in done for one in each],
    )
    return {
        "tokens_per_s": sum(tokens for _, tokens in answers) / seconds,
        "first_token_s": statistics.median(first for first, _ in answers),
    }


def main(prompts: str, clients: str, *command: str) -> None:
    bodies = [json.loads(line) for line in Path(prompts).read_text().splitlines()]
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=quiet, stderr=quiet
    ) as server:
        try:
            print(json.dumps(asyncio.run(measure(server, port, bodies, int(clients)))))
        finally:
            server.kill()


main(*sys.argv[1:])
