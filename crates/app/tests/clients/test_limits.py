"""Guards, limits, clients that misbehave, and the server's end."""

import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import ENDLESS, KEY, STORY, serving

CHAT = "/v1/chat/completions"
SHORT = {"messages": STORY, "max_tokens": 1}


def refusal(answer):
    status, body, _ = answer
    error = json.loads(body)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return status, error["message"]


def test_foreign_sites_and_wrong_keys_are_refused(server, small_server):
    app = {"Origin": "https://app.example"}
    for headers in [
        {"Host": "evil.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        app,
    ]:
        answer = server.call(CHAT, SHORT, headers)
        assert (
            refusal(answer)[0] == 403 and "access-control-allow-origin" not in answer[2]
        )
    status, _, headers = server.call(CHAT, SHORT, {"Origin": server.url})
    assert status == 200 and "access-control-allow-origin" not in headers

    no_key = {"Authorization": ""}
    statuses = [
        server.call(path, None, no_key)[0]
        for path in ["/", "/health", "/metrics", "/v1/models"]
    ]
    assert statuses == [200, 200, 401, 401]
    preflight = {**app, **no_key, "Access-Control-Request-Method": "POST"}
    status, _, headers = small_server.call(CHAT, None, preflight, "OPTIONS")
    assert (status, headers["access-control-allow-origin"]) == (200, app["Origin"])
    assert (
        small_server.call(CHAT, SHORT, {"Origin": "https://app.example.evil.example"})[
            0
        ]
        == 403
    )


def test_a_breach_of_a_limit_is_told(small_server):
    tools = [{"function": {"name": "a", "description": "x" * 2**20}}]
    for body, status, text in [
        (" " * (2**22 + 1), 413, "4194304 bytes"),
        ("[" * 100_000, 400, "nested too deeply"),
        ("[]", 400, "JSON object"),
        ({**SHORT, "tools": tools}, 400, "1048576 bytes"),
        ({**SHORT, "n": 4}, 400, "queue holds 3"),
        ({**SHORT, "messages": STORY * 10_001}, 400, "10000 turns"),
        (
            {"messages": STORY, "n": 99, "logprobs": True, "top_logprobs": 20},
            400,
            "lower max_tokens",
        ),
    ]:
        found = refusal(small_server.call(CHAT, body))
        assert found[0] == status and text in found[1]
    assert refusal(small_server.call(CHAT))[0] == 405
    unfinished = small_server.call(CHAT, "{", {"Content-Length": "2"})
    assert refusal(unfinished) == (400, "the body took more than 1s to come")
    headers = small_server.call(CHAT, {**SHORT, "é\r\nA: b": 1})[2]
    assert headers["x-convoy-ignored"] == r"\xc3\xa9\r\nA: b"


def test_a_full_queue_refuses_and_clients_that_leave_are_cancelled(small_server):
    server = small_server
    before = server.metric("sequences_cancelled_total")
    clients = [
        server.send(CHAT, {**ENDLESS, "stream": stream})
        for stream in [True, False, False]
    ]
    server.wait_for("sequences_waiting", 1)
    answer = server.call(CHAT, SHORT)
    assert refusal(answer)[0] == 429 and answer[2]["retry-after"]
    for client in clients:
        client.close()
    server.wait_for("sequences_cancelled_total", before + 3)
    assert server.call(CHAT, SHORT)[0] == 200


def megabytes(server):
    """Of rank 0, which is the launcher's first child."""
    launcher = server.process.pid
    rank = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()[0]
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{rank}/status").read_text())[1])
        / 1000
    )


def test_bad_clients_harm_no_other_and_leave_nothing_behind(server):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nx-api-key: {KEY}\r\n"

    def hang_up(text, reads=False):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(text.encode())
            return not reads or bool(connection.recv(1))

    def whole(body):
        return (
            f"{head}Content-Length: {len(json.dumps(body))}\r\n\r\n{json.dumps(body)}"
        )

    faults = [
        lambda: hang_up(head),
        lambda: hang_up(whole(ENDLESS)[:-9]),
        lambda: hang_up(whole(ENDLESS)),
        lambda: hang_up(whole({**ENDLESS, "stream": True, "n": 2}), reads=True),
        lambda: hang_up("\0 not HTTP\r\n\r\n", reads=True),
        lambda: server.call(CHAT, b'{"messages": "\xff')[0] == 400,
        lambda: server.call("/v1/completions", {"prompt": [[1], [2**31]]})[0] == 400,
    ]

    def visit(number):
        if number % 5 == 0:
            return faults[number % len(faults)]()
        status, body, _ = server.call(
            "/v1/completions",
            {
                "prompt": f"{number} is",
                "max_tokens": 2,
                "logit_bias": ENDLESS["logit_bias"],
            },
        )
        return status == 200 and json.loads(body)["usage"]["completion_tokens"] == 2

    count = 500 if os.environ.get("CONVOY_TEST_THINLY") else 2000
    sizes = []
    with ThreadPoolExecutor(24) as clients:
        for first in range(0, count, 250):
            assert all(clients.map(visit, range(first, first + 250)))
            server.wait_for("sequences_running", 0)
            sizes.append(megabytes(server))
    print("MB of rank 0 after each 250 requests:", sizes)
    assert sizes[-1] < sizes[0] + 30


def test_sigterm_lets_a_running_answer_finish():
    with serving("", "--ranks 2 --ctx 256") as server:
        response = server.send(
            CHAT, {**ENDLESS, "stream": True, "max_tokens": 60}
        ).getresponse()
        server.process.terminate()
        text = response.read().decode()
        assert '"finish_reason":"length"' in text and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(120) == 0
