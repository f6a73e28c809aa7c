"""Makes the word2vec corpus: 5.7 million English words, one paragraph on each line.

usage: make_corpus.py DICTD_FOLDER ORDERED SHUFFLED

The text is that of Debian's dict-gcide (GPL-2+) and dict-wn (WordNet licence), so the result is
never committed. In dictionary order, each part of the corpus has a vocabulary of its own.
"""

import gzip
import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PRONUNCIATION = re.compile(r"\\[^\\\n]*\\(\s*\([^()]*\))?")
INNERMOST_BRACKETS = re.compile(r"\[[^\[\]]*\]")
ATTRIBUTION = re.compile(r"--[A-Z][^\n]*")
SENSE_NUMBER = re.compile(r"(?m)^\s+(?:(?:n|v|adj|adv) )?\d+: ")
RELATED_WORDS = re.compile(r"\[(?:syn|ant):[^\]]*\]")


def read(folder: Path, dictionary: str) -> str:
    return gzip.decompress((folder / f"{dictionary}.dict.dz").read_bytes()).decode(
        "latin-1"
    )


def gcide_paragraphs(text: str) -> Iterator[str]:
    for paragraph in re.split(r"\n\s*\n", text):
        # Etymologies and source tags stand in brackets, nested once.
        for clutter in [
            PRONUNCIATION,
            INNERMOST_BRACKETS,
            INNERMOST_BRACKETS,
            ATTRIBUTION,
        ]:
            paragraph = clutter.sub(" ", paragraph)
        yield paragraph


def wordnet_senses(text: str) -> Iterator[str]:
    for entry in re.split(r"\n(?=\S)", text):
        headword, _, body = entry.partition("\n")
        for sense in SENSE_NUMBER.split(body)[1:]:
            sense = " ".join(sense.split())
            synonyms = re.search(r"\[syn:([^\]]*)\]", sense)
            words = (
                sorted(re.findall(r"\{([^}]*)\}", synonyms[1]))
                if synonyms
                else [headword]
            )
            yield " ".join([*words, RELATED_WORDS.sub(" ", sense)])


def main() -> None:
    folder, ordered, shuffled = map(Path, sys.argv[1:])
    texts = [
        *gcide_paragraphs(read(folder, "gcide")),
        *wordnet_senses(read(folder, "wn")),
    ]
    sentences = (re.findall(r"[a-z]+", text.lower()) for text in texts)
    lines = list(
        dict.fromkeys(" ".join(words) for words in sentences if len(words) >= 3)
    )
    ordered.write_text("\n".join(lines) + "\n")
    lines.sort(key=lambda line: hashlib.sha256(line.encode()).digest())
    shuffled.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
