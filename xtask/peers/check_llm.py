"""Compares Convoy's token ids and perplexities with llama.cpp's. It fails if any differ too much.

usage: check_llm.py CONVOY LLAMA_CPP TEXT MODEL...

LLAMA_CPP is its source folder, with the programs in ../../build/bin. Besides each MODEL on all of
TEXT, it checks llama.cpp's test vocabularies, and made-up models of each architecture and format.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import made_up_gguf

TOLERANCE = 0.01
# For files whose names say that they have fewer than 4 bits.
LOW_TOLERANCE = 0.02
VOCABULARIES = [
    "command-r",
    "deepseek-coder",
    "falcon",
    "gemma-4",
    "gpt-2",
    "llama-bpe",
    "llama-spm",
    "mpt",
    "phi-3",
    "qwen2",
    "qwen35",
    "refact",
    "starcoder",
]
# These have no test vocabulary, and so borrow Llama 3's tokens.
PRE_TOKENIZERS = ["dbrx", "deepseek-v3", "glm4", "gpt-4o", "pixtral", "smaug-bpe"]
FORMATS = [
    "F32",
    "F16",
    "BF16",
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q4_K",
    "Q5_K",
    "Q6_K",
]

convoy, source, text = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
programs, failures = source / "../../build/bin", 0


def run(*command: str | Path, given: bytes = b"") -> tuple[str, str]:
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    output, log = (
        stream.decode(errors="replace") for stream in (done.stdout, done.stderr)
    )
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{log[-2000:]}")
    return output, log


def report(is_good: bool, line: str) -> None:
    global failures
    failures += not is_good
    print(f"{line}  {'ok' if is_good else 'DIFFERENT'}", flush=True)


def our_ids(model: Path, given: bytes) -> list[int]:
    return list(json.loads(run(convoy, "tokenize", "--model", model, given=given)[0]))


def check_ids(model: Path, whole: bytes) -> None:
    flags = ["--ids", "--no-bos", "--no-escape", "--no-parse-special", "--log-disable"]
    theirs = run(
        programs / "llama-tokenize", "-m", model, "--stdin", *flags, given=whole
    )[0]
    ours = our_ids(model, whole)
    report(ours == json.loads(theirs), f"{model.name:<40} {len(ours)} ids")


def check_vectors(model: Path) -> None:
    inputs = Path(f"{model}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")
    lines = Path(f"{model}.out").read_text().splitlines()
    expected = [list(map(int, line.split())) for line in lines]
    ours = [our_ids(model, each) for each in inputs[: len(expected)]]
    report(ours == expected, f"{model.name:<40} {len(expected)} test vectors")


def check_perplexity(name: str, model: Path, text: Path, window: str) -> None:
    flags = ["--model", str(model), "--ctx", window, "--json", "--quiet"]
    ours = json.loads(run(convoy, "perplexity", *flags, text)[0])["perplexity"]
    flags = ["-m", str(model), "-c", window, "-b", window, "--no-escape"]
    # It sometimes exits before its log has been written to the end.
    logs = (
        "".join(run(programs / "llama-perplexity", *flags, "-f", text))
        for _ in range(5)
    )
    theirs = float(
        next(found for log in logs for found in re.findall(r"PPL = (\S+)", log))
    )
    off = ours / theirs - 1
    allowed = LOW_TOLERANCE if re.search("Q[123]_", name) else TOLERANCE
    report(
        abs(off) < allowed, f"{name:<40} {ours:.4f} against {theirs:.4f}, {off:+.2%}"
    )


whole = text.read_bytes()
vocabularies = {
    name: source / f"models/ggml-vocab-{name}.gguf" for name in VOCABULARIES
}
for vocabulary in vocabularies.values():
    check_vectors(vocabulary)
    check_ids(vocabulary, whole)

with tempfile.TemporaryDirectory() as folder:
    short, plain, packed = (
        Path(folder) / name for name in ["text", "plain.gguf", "packed.gguf"]
    )
    mixed = Path(f"{vocabularies['llama-bpe']}.inp").read_bytes() + whole
    for name in PRE_TOKENIZERS:
        renamed = Path(folder) / f"{name}.gguf"
        changes = ["--force", "--pre-tokenizer", name]
        script = ["-m", "gguf.scripts.gguf_new_metadata", *changes]
        run(sys.executable, *script, vocabularies["llama-bpe"], renamed)
        check_ids(renamed, mixed)
    short.write_text(whole.decode()[:8000])
    for name, vocabulary_name, recipe in [
        ("Llama 3", "llama-bpe", made_up_gguf.Recipe(divides_rope=True)),
        ("Qwen2", "qwen2", made_up_gguf.Recipe(architecture="qwen2")),
        (
            "Qwen3",
            "qwen2",
            made_up_gguf.Recipe(architecture="qwen3", head_dim=128, tied=True),
        ),
        ("Llama 2, linear RoPE", "llama-spm", made_up_gguf.Recipe(rope_factor=4)),
        ("Llama 2 and Mistral", "llama-spm", made_up_gguf.Recipe()),
    ]:
        made_up_gguf.write(plain, recipe, vocabularies[vocabulary_name])
        check_perplexity(f"made-up {name}", plain, short, "128")
    for kind in [*FORMATS, "Q4_K_M"]:
        pure = ["--pure"] if kind in FORMATS else []
        run(programs / "llama-quantize", *pure, plain, packed, kind)
        check_perplexity(f"made-up Llama in {kind}", packed, short, "128")
    run(
        programs / "llama-gguf-split",
        "--split-max-tensors",
        "5",
        packed,
        f"{folder}/part",
    )
    check_perplexity("the same, split", min(Path(folder).glob("part-*")), short, "128")

for model in map(Path, sys.argv[4:]):
    check_ids(model, whole)
    check_perplexity(model.name, model, text, "512")
sys.exit(f"{failures} check(s) failed" if failures else 0)
