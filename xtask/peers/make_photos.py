"""Makes a folder of photos from two that come with scikit-image, both under CC0.

usage: make_photos.py FOLDER COUNT

With a COUNT of 0 it holds those two. Otherwise it holds so many crops of them, as JPEG files of
1024x768 pixels.
"""

import random
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

NAMES = ["chelsea.png", "coffee.png"]

folder, count = Path(sys.argv[1]), int(sys.argv[2])
folder.parent.mkdir(parents=True, exist_ok=True)
with tempfile.TemporaryDirectory(dir=folder.parent) as work:
    download = [
        "download",
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        "--dest",
        work,
    ]
    subprocess.run(
        [sys.executable, "-m", "pip", *download, "scikit-image==0.26.0"], check=True
    )
    wheel = zipfile.ZipFile(next(Path(work).glob("*.whl")))
    draft = Path(work) / "draft"
    draft.mkdir()
    photos = [Path(wheel.extract(f"skimage/data/{name}", work)) for name in NAMES]
    chance = random.Random(0)
    for number in range(count):
        from PIL import Image  # Only here, so that the demo need not install it.

        photo = Image.open(chance.choice(photos))
        left, top = (
            chance.randrange(photo.width - 360),
            chance.randrange(photo.height - 270),
        )
        crop = photo.resize((1024, 768), box=(left, top, left + 360, top + 270))
        crop.save(draft / f"{number:05}.jpg", quality=90)
    if count == 0:
        for path in photos:
            path.rename(draft / path.name)
    draft.rename(folder)
