import sys
import threading

import numpy as np
import pytest

import caselore
from caselore import InputError, Schema, Text

TOPICS = [("car", "automobile"), ("leak", "drip"), ("dog", "puppy")]
CASES = [{"id": word, "problem": f"Trouble with the {word}"} for word, _ in TOPICS]


class Synonyms:
    """Embeds a text by which topics it names. Another `turn` is another model."""

    def __init__(self, turn=0):
        self.turn, self.seen = turn, []

    def __call__(self, texts):
        self.seen += texts
        found = [[float(any(word in text for word in topic)) for topic in TOPICS] + [0.1] for text in texts]
        return np.roll(found, self.turn, axis=1)


def opened(lore, embedder):
    return lore.casebook("notes", Schema({}, problem=Text(embedder=embedder)))


def best(book, text):
    match = book.retrieve(text).matches[0]
    return match.case.id if match.similarity > 0.3 else None


def test_similarity_is_a_blend_of_keywords_and_cosine(lore):
    model, plain = Synonyms(), lore.casebook("plain")
    (book := opened(lore, model)).retain_many(CASES)
    plain.retain_many(CASES)
    asked = "trouble with an automobile"
    keywords = {match.case.id: match.similarity for match in plain.retrieve(asked).matches}
    for match in book.retrieve(asked).matches:
        ours, theirs = model([asked, match.case.problem])
        cosine = ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)
        assert match.similarity == pytest.approx(0.4 * keywords[match.case.id] + 0.6 * cosine, abs=1e-3)
    assert book.retrieve(CASES[0]["problem"]).matches[0].similarity == 1


def test_any_text_feature_can_be_embedded(lore):
    book = lore.casebook("notes", Schema({"title": Text(embedder=Synonyms())}))
    book.retain_many([*({"id": word, "features": {"title": word}} for word, _ in TOPICS), {"problem": "No title"}])
    assert book.retrieve(None, {"title": "puppy"}).matches[0].case.id == "dog"


def test_a_long_text_is_found_by_any_passage(lore):
    book = opened(lore, Synonyms())
    book.retain_many([*CASES[:2], {"id": "long", "problem": "A car with a leak. " * 300 + "Filler. " * 200 + "dog"}])
    assert book.retrieve("puppy").matches[0].similarity == pytest.approx(0.6, abs=0.01)


def test_vectors_are_stored_and_only_changed_text_is_embedded_again(location):
    with caselore.open(location) as lore:
        opened(lore, Synonyms()).retain_many(CASES)
    with caselore.open(location) as lore:
        book = opened(lore, model := Synonyms())
        book.retain_many([CASES[0] | {"solution": "Tow it"}, {"id": "dog", "problem": "A drip"}])
        assert [text for text in model.seen if "EntityManager" not in text] == ["A drip"]
        assert (best(book, "automobile"), best(book, "puppy")) == ("car", None)


def test_keywords_answer_while_vectors_are_being_computed(lore):
    model, started, go = Synonyms(), threading.Event(), threading.Event()

    def slow(texts):
        if len(texts) > 1:
            started.set()
            assert go.wait(20)
        return model(texts)

    book, steps = opened(lore, slow), []
    book.retain_many(CASES, embed=False)
    worker = threading.Thread(target=book.embed, args=[lambda *step: steps.append(step)])
    worker.start()
    assert started.wait(20)
    assert (best(book, "leak"), best(book, "drip")) == ("leak", None)
    assert "keywords alone" in book.retrieve("leak").notes[0]
    go.set()
    worker.join()
    assert (best(book, "drip"), steps, book.embed()) == ("leak", [(3, 3)], 0)


def test_vectors_of_two_models_never_mix(lore):
    (book := opened(lore, Synonyms())).retain_many(CASES)
    assert best(book, "drip") == "leak"
    opened(lore, Synonyms(turn=1))
    assert best(book, "drip") is None
    assert book.embed() == 3
    assert best(book, "drip") == "leak"


def test_embeddings_can_be_turned_on_and_off_later(lore):
    (book := opened(lore, None)).retain_many(CASES)
    assert best(book, "drip") is None
    opened(lore, Synonyms()).embed()
    assert best(book, "drip") == "leak"
    assert best(opened(lore, None), "drip") is None


def test_a_process_without_the_function_can_write_and_searches_by_keywords(location, caplog):
    with caselore.open(location) as lore:
        opened(lore, Synonyms()).retain_many(CASES)
    with caselore.open(location) as lore:
        book = lore.casebook("notes")
        assert best(book, "drip") is None
        assert "keywords alone" in book.retrieve("drip").notes[0]
        assert caplog.text.count("function of yours") == 1
        book.retain({"id": "new", "problem": "Another dog"})
        assert opened(lore, Synonyms()).embed() == 1


@pytest.mark.parametrize("vectors", [[], [[float("nan")]], [[1], [2]], ["text"], [[]]])
def test_bad_vectors_are_refused_and_the_cases_kept(memory, vectors):
    book = opened(memory, lambda texts: vectors)
    with pytest.raises(InputError, match="embedder"):
        book.retain_many(CASES)
    assert len(book) == 3


def test_a_folder_without_a_model_is_named(memory, tmp_path):
    with pytest.raises(InputError, match="cannot be loaded"):
        opened(memory, str(tmp_path)).retain_many(CASES)


def test_the_default_model_finds_a_paraphrase(memory):
    book = opened(memory, "default")
    try:
        book.retain_many([{"id": "tap", "problem": "Water drips from the kitchen tap"}, {"problem": "Car won't start"}])
    except InputError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip("The default embedding model cannot be fetched")
    found = book.retrieve("leaking faucet").matches
    assert found[0].case.id == "tap"
    assert found[0].similarity > 0.2 > found[1].similarity


def test_retain_runs_the_model_outside_the_write_and_commits_case_and_vectors_together(location):
    counts = []

    def embedder(texts):
        if texts == ["A puppy"]:
            # This write would time out under the lock of the other.
            other.retain({"id": "leak", "problem": "A leak"})
            counts.append(len(other))
        return Synonyms()(texts)

    with caselore.open(location) as lore, caselore.open(location) as second:
        book, other = opened(lore, embedder), second.casebook("notes")
        book.retain(CASES[0])
        book.retain({"id": "dog", "problem": "A puppy"})
        assert counts == [2]
        assert book.embed() == 0
        assert [book.retrieve(text).matches[0].case.id for text in ("dog", "drip")] == ["dog", "leak"]


def test_retain_embeds_a_text_once(lore):
    book = opened(lore, model := Synonyms())
    for case in (*CASES, CASES[1], {**CASES[2], "solution": "A walk"}):
        book.retain(case)
    assert book.embed() == 0
    assert model.seen[1:] == [case["problem"] for case in CASES]


def test_a_case_is_kept_and_embedded_later_when_the_model_fails(lore):
    faults = []

    def embedder(texts):
        if faults:
            raise faults.pop()
        return Synonyms()(texts)

    book = opened(lore, embedder)
    book.retain(CASES[0])
    faults.append(ConnectionError())
    with pytest.raises(ConnectionError):
        book.retain(CASES[1])
    book.retain(CASES[2])
    assert book.retrieve("drip").matches[0].case.id == "leak"


def test_a_missing_extra_is_named(memory, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    book = memory.casebook("jobs", Schema(problem=Text(embedder=str(tmp_path))))
    with pytest.raises(InputError, match=r'pip install "\.\[embeddings\]"'):
        book.retain_many(CASES)


def protobuf(*fields):
    """A message of these (number, value) fields. Small numbers and short values are all that the model below needs."""

    def encode(number, value):
        if isinstance(value, int):
            return bytes([number << 3, value])
        value = value.encode() if isinstance(value, str) else value
        length = [len(value)] if len(value) < 128 else [len(value) & 127 | 128, len(value) >> 7]
        return bytes([number << 3 | 2, *length]) + value

    return b"".join(encode(*field) for field in fields)


def test_a_model_whose_weights_are_in_another_file_loads_by_name(memory, tmp_path, monkeypatch):
    hub, tokenizers = pytest.importorskip("huggingface_hub"), pytest.importorskip("tokenizers")
    pytest.importorskip("onnxruntime")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "leak": 1, "drip": 2, "roof": 3}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    # One Gather node, which looks up each token's row of a 4 by 3 table that is stored outside the model.
    node = protobuf((1, "table"), (1, "input_ids"), (2, "hidden"), (4, "Gather"))
    table = protobuf(
        (1, 4), (1, 3), (2, 1), (8, "table"), (13, protobuf((1, "location"), (2, "model.onnx_data"))), (14, 1)
    )
    given, made = (
        protobuf((1, name), (2, protobuf((1, protobuf((1, kind)))))) for name, kind in (("input_ids", 7), ("hidden", 1))
    )
    graph = protobuf((1, node), (2, "lookup"), (5, table), (11, given), (12, made))
    repository = {
        "onnx/model.onnx": protobuf((1, 8), (7, graph), (8, protobuf((2, 13)))),
        "onnx/model.onnx_data": np.array([[0, 0, 1], [1, 0, 0], [1, 0, 0], [0, 1, 0]], "<f4").tobytes(),
        "tokenizer.json": tokenizer.to_str().encode(),
    }

    def download(name, file):
        """As the hub's cache lays a file out: a link to a blob."""
        blob, link = tmp_path / "blobs" / str(list(repository).index(file)), tmp_path / "snapshot" / file
        for path in (blob, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(repository[file])
        link.symlink_to(blob)
        return str(link)

    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    book = memory.casebook("notes", Schema({}, problem=Text(embedder="example/external-weights")))
    book.retain_many({"id": word, "problem": word} for word in ("leak", "roof"))
    assert [(match.case.id, match.similarity) for match in book.retrieve("drip").matches] == [
        ("leak", pytest.approx(0.6)),
        ("roof", 0),
    ]
