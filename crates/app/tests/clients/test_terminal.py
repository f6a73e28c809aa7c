"""`chat`, on a terminal."""

import os

import pexpect
from conftest import CONVOY, MODEL, STORY

# What turns a terminal's marks around a paste on, which a line editor does while it reads.
READY = "\x1b[?2004h"


def test_a_paste_is_one_turn_and_ctrl_c_keeps_the_chat():
    command = (
        f"{CONVOY} chat --model {MODEL} --quantize q8_0 --temperature 0 --max-tokens 60"
    )
    chat = pexpect.spawn(
        command, encoding="utf-8", timeout=240, env={**os.environ, "TERM": "xterm"}
    )

    def prompt_tokens():
        chat.expect(r"\[(\d+) prompt tokens")
        tokens = int(chat.match[1])
        chat.expect_exact(READY)
        return tokens

    chat.expect_exact(READY)
    chat.send(STORY[0]["content"] + "\r")
    chat.expect(r"\x1b\[\?2004l.*\n.*\w+ \w+")
    chat.sendintr()
    chat.expect_exact("[stopped]")
    chat.expect_exact(READY)

    # The arrow brings the last line back.
    chat.send("\x1b[A\r")
    second = prompt_tokens()
    assert second > 39 + 15

    lines = [" internationalization" * 200, "Say hello."]
    chat.send("\x1b[200~" + "\r".join(lines) + "\x1b[201~\r")
    assert len(lines[0]) > 4095 and prompt_tokens() > second + 400

    chat.sendintr()
    chat.expect_exact("Ctrl-D ends the chat")
    chat.expect_exact(READY)
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert "prompt tokens" not in chat.before and chat.wait() == 0
