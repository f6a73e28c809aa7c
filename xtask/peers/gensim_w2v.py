"""Trains word2vec with gensim, at its fastest, or scores a vector file with it.

usage: gensim_w2v.py train CORPUS --output VECTORS [the flags of `convoy w2v train`]
       gensim_w2v.py score VECTORS
"""

import argparse
import json

from gensim.models import KeyedVectors, Word2Vec  # type: ignore[import-untyped]

ANALOGY_WORDS = 30_000


def train(args: argparse.Namespace) -> None:
    model = Word2Vec(
        # Unlike an iterable of sentences, this keeps the threads clear of Python's lock.
        corpus_file=args.corpus,
        sg=int(args.mode == "skipgram"),
        vector_size=args.dim,
        window=args.window,
        negative=args.negative,
        min_count=args.min_count,
        sample=args.sample,
        epochs=args.epochs,
        alpha=args.lr,
        seed=args.seed,
        workers=args.threads,
    )
    model.wv.save_word2vec_format(args.output, binary=True)


def score(args: argparse.Namespace) -> None:
    # Imported here, so that it does not count towards training's time and memory.
    from gensim.models import fasttext
    from gensim.test.utils import datapath  # type: ignore[import-untyped]

    with open(args.vectors, "rb") as file:
        is_fasttext = file.read(4) == b"\xba\x16\x4f\x2f"
    if is_fasttext:
        vectors = fasttext.load_facebook_vectors(args.vectors)
    else:
        vectors = KeyedVectors.load_word2vec_format(args.vectors, binary=True)
    questions = datapath("questions-words.txt")
    scores = {
        "analogies": vectors.evaluate_word_analogies(questions, ANALOGY_WORDS)[0],
        "wordsim": vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))[1][0],
        "simlex": vectors.evaluate_word_pairs(datapath("simlex999.txt"))[1][0],
    }
    print(json.dumps(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    training = commands.add_parser("train")
    training.set_defaults(run=train)
    training.add_argument("corpus")
    for name in ["output", "mode"]:
        training.add_argument(f"--{name}", required=True)
    for name in ["dim", "window", "negative", "min-count", "epochs", "seed", "threads"]:
        training.add_argument(f"--{name}", type=int, required=True)
    for name in ["sample", "lr"]:
        training.add_argument(f"--{name}", type=float, required=True)

    scoring = commands.add_parser("score")
    scoring.set_defaults(run=score)
    scoring.add_argument("vectors")

    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
