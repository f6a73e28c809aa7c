"""Makes the second word2vec corpus: the manuals of Linux and Perl, a paragraph on each line.

usage: make_manuals.py UNPACKED_PACKAGES OUTPUT

Beside the dictionaries it has few words, many of them very frequent, and long paragraphs. The text
is under the GPL, so the result is never committed.
"""

import hashlib
import re
import sys
from pathlib import Path

folder, output = map(Path, sys.argv[1:])
pages = [*folder.rglob("*.rst.txt"), *folder.rglob("*.pod")]
lines = set()
for page in pages:
    if page.is_file() and "translations" not in page.parts:
        for paragraph in re.split(r"\n\s*\n", page.read_text("latin-1")):
            words = re.findall(r"[a-z]+", paragraph.lower())
            if len(words) >= 3:
                lines.add(" ".join(words))
shuffled = sorted(lines, key=lambda line: hashlib.sha256(line.encode()).digest())
output.write_text("\n".join(shuffled) + "\n")
