from types import SimpleNamespace

import numpy as np
import pytest

from unspur.concepts import vocabulary
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_REVISION
from unspur.errors import InputError


class RecordingEncoder:
    def __init__(self, revision):
        self.spec = SimpleNamespace(revision=revision)
        self.asked = []

    def texts(self, phrases):
        self.asked += phrases
        return np.eye(768, dtype=np.float32)[: len(phrases)]


def test_the_list_is_tidy():
    phrases, kinds = vocabulary.phrases(), vocabulary.kinds()
    assert 2000 <= len(phrases) == len(kinds) <= 4000
    assert all(phrase == phrase.lower() and phrase.isascii() for phrase in phrases)
    assert not set(phrases) & set(vocabulary.BACKGROUND_WORDS)
    assert all(f"``{kind}``" in vocabulary.kinds.__doc__ for kind in set(kinds))


def test_it_names_what_is_visible_and_passes_no_judgement():
    phrases = set(vocabulary.phrases())
    assert {"woman", "beard", "gray hair", "dark skin", "ruler", "chest tube"} <= phrases
    words = {word for phrase in phrases for word in phrase.split()}
    assert not words & {"immigrant", "criminal", "robber", "nazi", "ugly", "muslim", "american"}


def test_every_entry_ships_a_vector():
    encoder = RecordingEncoder(DEFAULT_REVISION)
    phrases = [*vocabulary.phrases(), *vocabulary.BACKGROUND_WORDS]
    vectors = vocabulary.vectors(encoder, phrases)
    assert not encoder.asked, "run scripts/embed_vocabulary.py"
    assert vectors.shape == (len(phrases), 768)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


def test_shipped_vectors_are_what_the_real_encoder_gives():
    encoder, phrases = Encoder.choose(exact=True), ["ruler", "chest x-ray", "other"]
    cosines = (vocabulary.vectors(encoder, phrases) * encoder.texts(phrases)).sum(axis=1)
    assert cosines.min() > 0.9999


def test_only_new_phrases_are_encoded():
    encoder = RecordingEncoder(DEFAULT_REVISION)
    vectors = vocabulary.vectors(encoder, ["Dog", "a purple sock", "dog", "a purple sock"])
    assert encoder.asked == ["a purple sock"]
    assert np.array_equal(vectors[:2], vectors[2:])
    assert vocabulary.vectors(encoder, []).shape == (0, 768)


def test_another_encoder_gets_none_of_the_shipped_vectors():
    encoder = RecordingEncoder("another")
    vocabulary.vectors(encoder, ["dog"])
    assert encoder.asked == ["dog"]


def test_a_users_list(tmp_path):
    file = tmp_path / "words.txt"
    file.write_text("# ours\nGänseblümchen\n\n[tools]\n drill  #4 \ndrill #4\n", "utf-8-sig")
    assert vocabulary.read_list(file) == ["Gänseblümchen", "drill #4"]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "Check the path"), (b"#\n", "no phrases"), (b"\xff", "UTF-8")]
)
def test_a_bad_list_says_what_to_do(tmp_path, content, message):
    file = tmp_path / "words.txt"
    if content:
        file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        vocabulary.read_list(file)
