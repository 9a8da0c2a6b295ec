"""Bring the shipped text vectors up to date with the word list.

    python scripts/embed_vocabulary.py [--all]

Only new phrases are encoded, unless ``--all`` is given or the default encoder has changed.
"""

import argparse
import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from unspur.concepts import vocabulary
from unspur.encode.encoder import Encoder
from unspur.files import atomic


def already_made(about: dict[str, str]) -> dict[str, np.ndarray]:
    """The stored vectors, bit for bit, if the same encoder made them."""
    if not vocabulary.SHIPPED_VECTORS.exists():
        return {}
    with safe_open(vocabulary.SHIPPED_VECTORS, framework="numpy") as file:
        stored = file.metadata()
        if any(stored[key] != value for key, value in about.items()):
            return {}
        return dict(zip(json.loads(stored["phrases"]), file.get_tensor("vectors"), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="reuse none of the shipped vectors")
    options = parser.parse_args()

    encoder = Encoder.choose(exact=True)
    about = {"encoder": encoder.spec.name, "revision": encoder.spec.revision}
    phrases = [*vocabulary.phrases(), *vocabulary.BACKGROUND_WORDS]
    known = {} if options.all else already_made(about)
    new = [phrase for phrase in phrases if phrase not in known]
    if new:
        known.update(zip(new, encoder.texts(new), strict=True))

    matrix = np.stack([known[phrase] for phrase in phrases]).astype(np.float16)
    with atomic(vocabulary.SHIPPED_VECTORS) as draft:
        draft.write_bytes(save({"vectors": matrix}, {**about, "phrases": json.dumps(phrases)}))
    print(f"{len(phrases)} vectors, {len(new)} of them new")


if __name__ == "__main__":
    main()
