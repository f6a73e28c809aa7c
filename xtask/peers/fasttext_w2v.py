"""Trains fastText's n-gram vectors.

usage: fasttext_w2v.py CORPUS --output MODEL [the flags of `convoy w2v train`]
"""

import argparse

import fasttext  # type: ignore[import-untyped, import-not-found, unused-ignore]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
for name in ["output", "mode", "subwords"]:
    parser.add_argument(f"--{name}", required=True)
for name in ["dim", "window", "negative", "min-count", "epochs", "seed", "threads"]:
    parser.add_argument(f"--{name}", type=int, required=True)
for name in ["sample", "lr"]:
    parser.add_argument(f"--{name}", type=float, required=True)
args = parser.parse_args()

shortest, longest = map(int, args.subwords.split(","))
model = fasttext.train_unsupervised(
    args.corpus,
    model=args.mode,
    dim=args.dim,
    ws=args.window,
    neg=args.negative,
    minCount=args.min_count,
    t=args.sample,
    epoch=args.epochs,
    lr=args.lr,
    minn=shortest,
    maxn=longest,
    thread=args.threads,
    verbose=0,
)
model.save_model(args.output)
