"""Checks n-gram models against fastText and gensim, in both directions, and phrases against gensim.

usage: check_w2v.py CONVOY CORPUS
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import fasttext  # type: ignore[import-untyped, import-not-found, unused-ignore]
import numpy as np
from gensim.models import KeyedVectors, Phrases  # type: ignore[import-untyped]
from gensim.models.fasttext import load_facebook_model  # type: ignore[import-untyped]

LINES = 40_000
QUERIES = ["water", "waterishness", "naïvely"]
SMALL = ["--dim", "20", "--epochs", "1", "--threads", "1", "--ranks", "2"]


def convoy(*arguments: str | Path) -> str:
    command = [sys.argv[1], "w2v", *arguments, "--quiet"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_queries(model: Path) -> None:
    theirs, gensim = fasttext.load_model(str(model)), load_facebook_model(model).wv
    for query in QUERIES:
        rows = map(json.loads, convoy("similar", model, query, "--json").splitlines())
        ours = {row["word"]: row["similarity"] for row in rows}
        for peer in [
            {word: cosine for cosine, word in theirs.get_nearest_neighbors(query)},
            dict(gensim.most_similar(query)),
        ]:
            assert np.allclose(list(ours.values()), list(peer.values()), atol=1e-4)
            assert len(ours.keys() & peer.keys()) >= 9, (query, ours, peer)


with tempfile.TemporaryDirectory() as name:
    text, model, vectors, counts = (Path(name) / it for it in ["t", "m.bin", "v", "c"])
    lines = Path(sys.argv[2]).read_text().splitlines()[:LINES]
    text.write_text("\n".join(lines) + "\n")

    training = ["train", str(text), *SMALL, "--subwords", "2,5", "--buckets", "50000"]
    convoy(*training, "--output", model)
    convoy(*training, "--output", vectors)
    check_queries(model)
    plain, loaded = (
        KeyedVectors.load_word2vec_format(vectors),
        fasttext.load_model(str(model)),
    )
    assert np.allclose(
        [loaded[it] for it in plain.index_to_key], plain.vectors, atol=1e-5
    )
    print("fastText and gensim load Convoy's model, and give its vectors and answers")

    # With fewer than ten threads, fastText leaves some of its matrix unset.
    own = fasttext.train_unsupervised(
        str(text), dim=20, epoch=1, bucket=50000, verbose=0, thread=12
    )
    own.save_model(str(model))
    check_queries(model)
    convoy("train", text, *SMALL, "--init", model, "--output", vectors)
    print("Convoy gives their answers on fastText's own model, and trains on from it")

    convoy(
        "train", text, *SMALL, "--phrases", "--output", vectors, "--save-vocab", counts
    )
    sentences = [line.split() for line in lines]
    phrases = Phrases(sentences).freeze()
    joined = Counter(word for sentence in sentences for word in phrases[sentence])
    found = {
        word: int(n) for word, n in map(str.split, counts.read_text().splitlines())
    }
    assert found == {word: count for word, count in joined.items() if count >= 5}
    print(f"{sum('_' in word for word in found)} phrases, and all counts, are gensim's")
