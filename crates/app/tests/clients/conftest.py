"""Servers of a real model, for `cargo xtask clients`."""

import contextlib
import http.client
import json
import os
import subprocess
import tempfile
import time

import pytest

CONVOY = os.environ["CONVOY"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "let-me-in"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --timeout 900 --mca pml ob1 -n 2"
STORY = [{"role": "user", "content": "Write a very long story about a river."}]
# Without its stop tokens, the model goes on to the limit.
ENDLESS = {"messages": STORY, "logit_bias": {"0": -100, "2": -100}}


class Server:
    def __init__(self, process):
        self.process = process
        self.url = json.loads(process.stdout.readline())["url"]
        self.port = int(self.url.rsplit(":", 1)[1])

    def send(self, path, body=None, headers=None, method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        if isinstance(body, dict):
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {KEY}", **(headers or {})}
        connection.request(method or ("POST" if body else "GET"), path, body, headers)
        return connection

    def call(self, *arguments, **options):
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def metric(self, name):
        lines = self.call("/metrics")[1].decode().splitlines()
        values = dict(line.split() for line in lines if not line.startswith("#"))
        return float(values[f"convoy_{name}"])

    def wait_for(self, name, value):
        deadline = time.monotonic() + 120
        while self.metric(name) != value:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@contextlib.contextmanager
def serving(launcher, flags):
    command = f"{launcher} {CONVOY} serve --model {MODEL} --quantize q8_0 --port 0 --json {flags}"
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            command.split(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env={**os.environ, "CONVOY_API_KEY": KEY, "TMPDIR": folder},
        )
        try:
            yield Server(process)
        finally:
            process.terminate()
            process.wait(120)


@pytest.fixture(scope="session")
def server():
    with serving(MPIRUN, "--ctx 1024 --temperature 0") as running:
        yield running
        assert running.process.poll() is None


@pytest.fixture(scope="session")
def small_server():
    limits = (
        "--sequences 2 --queue 3 --client-timeout 1 --allow-origin https://app.example"
    )
    with serving("", f"--ctx 4096 {limits}") as running:
        yield running
