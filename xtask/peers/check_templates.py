"""Compares Convoy's text of conversations with transformers', under each template of a folder.

usage: check_templates.py CHAT_TEXT MODEL FOLDER

CHAT_TEXT is the example of that name in the crate `llm`. It fails if any text differs.
"""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

SYSTEM = "Answer <briefly> & in 'French'."
TURNS = [
    ("user", ' Hi <b>, it\'s é & "you"\n'),
    ("assistant", "<think>\nA greeting.\n</think>\n\nSalut !"),
    ("user", "Is it warm in 東京?"),
]
PARAMETERS = {
    "type": "object",
    "properties": {
        "place": {"type": "string", "description": "A city's name, such as <Zürich>"},
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Which"},
        "error": {"type": "number", "minimum": 0.25, "default": None},
        "exact": {"type": "boolean", "description": "No rounding", "default": False},
    },
    "required": ["place"],
}
WEATHER = {"name": "weather", "description": "Sun & rain", "parameters": PARAMETERS}
TIME = {
    "name": "time",
    "description": "Now",
    "parameters": {"type": "object", "properties": {}},
}
TOOLS = [{"type": "function", "function": each} for each in [WEATHER, TIME]]
SETTINGS: list[dict[str, Any]] = [{}, {"tools": TOOLS}, {"enable_thinking": False}]

# With tools, it adds plain text to text that is marked safe, which Python's Jinja escapes for HTML.
KNOWN_TO_DIFFER = "meetkai-functionary-medium-v3.1.jinja"

program, model, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def theirs(source: str, turns: list[tuple[str, str]], settings: Any) -> str | None:
    messages = [{"role": role, "content": text} for role, text in turns]
    try:
        texts, _ = render_jinja_template(
            [messages], chat_template=source, add_generation_prompt=True, **settings
        )
    except Exception:  # noqa: BLE001 - A template can fail in any way.
        return None
    return str(texts[0])


def ours(template: Path, turns: list[tuple[str, str]], settings: Any) -> str:
    arguments = [f"{role}:{text}" for role, text in turns]
    arguments += [f"{name}={json.dumps(value)}" for name, value in settings.items()]
    command = [program, model, str(template), *arguments]
    done = subprocess.run(command, capture_output=True, check=False)
    return (done.stdout + done.stderr).decode()


rendered, compared, failures = set(), 0, 0
templates = sorted(folder.glob("*.jinja"))
for template, has_system, count, settings in itertools.product(
    templates, [False, True], [1, 3], SETTINGS
):
    source, turns = template.read_text(), TURNS[-count:]
    settings = {"bos_token": "<s>", "eos_token": "</s>"} | settings
    given = [("system", SYSTEM), *turns] if has_system else turns
    expected = theirs(source, given, settings)
    if has_system and "briefly" not in (expected or ""):
        # The template has no system role.
        joined = [("user", f"{SYSTEM}\n\n{turns[0][1]}"), *turns[1:]]
        expected = theirs(source, joined, settings)
    if expected is None:
        continue
    rendered.add(template)
    compared += 1
    actual = ours(template, given, settings)
    if actual != expected:
        failures += template.name != KNOWN_TO_DIFFER or "tools" not in settings
        at = next(
            at
            for at, (a, b) in enumerate(itertools.zip_longest(actual, expected))
            if a != b
        )
        shown = slice(max(at - 20, 0), at + 200 if at == 0 else at + 40)
        print(f"{template.name}: {actual[shown]!r} against {expected[shown][:60]!r}")
print(f"{compared} texts under {len(rendered)} of {len(templates)} templates")
sys.exit(f"{failures} differ" if failures else 0)
