"""LSA against the textbook, its explicit formulas, and the classic test collections."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import steadysvd as ss
from steadysvd.text.tokens import tokenize

NOTES = (Path(__file__).parents[2] / "examples/notes.txt").read_text().splitlines()
SHIP_BOAT = ["ship ocean wood", "boat ocean", "ship", "wood tree", "wood", "tree"]


def get_positions(hits):
    return [position for position, _ in hits]


def draw_counts(seed=0, shape=(30, 50)):
    return np.random.default_rng(seed).poisson(0.6, shape)


@parametrize_with_checks([ss.LSA(2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_ship_and_boat():
    model = ss.LSA(weighting="count").fit(SHIP_BOAT)
    np.testing.assert_allclose(model.singular_values_, [2.16, 1.59, 1.28, 1, 0.39], atol=0.005)
    assert model.similarity()[1, 2] == pytest.approx(0, abs=1e-14)
    model = ss.LSA(2, weighting="count").fit(SHIP_BOAT)
    assert model.similarity()[1, 2] == pytest.approx(0.937276, abs=1e-6)
    assert model.similarity(["boat ocean"], ["ship"])[0, 0] == pytest.approx(0.937276, abs=1e-6)
    assert [term for term, _ in model.topics(3)[0]] == ["wood", "ocean", "ship"]
    assert get_positions(model.similar(1, top=2)) == [2, 0]


@pytest.mark.parametrize("weighting", ["log_entropy", "tfidf"])
def test_weights_follow_their_formulas(weighting):
    counts = draw_counts()
    if weighting == "tfidf":
        matrix = TfidfTransformer().fit_transform(counts).toarray()
    else:
        p = counts / counts.sum(axis=0)
        matrix = np.log(1 + counts) * (1 + np.log(p**p).sum(axis=0) / np.log(len(counts)))
        matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    U, S, Vh = np.linalg.svd(matrix)
    model = ss.LSA(7, weighting=weighting).fit(counts)
    np.testing.assert_allclose(model.singular_values_, S[:7], rtol=1e-12)
    expected = U[:, :7] * S[:7] @ Vh[:7]
    np.testing.assert_allclose(model.transform(counts) @ model.components_, expected, atol=1e-12)


def test_every_form_of_input_gives_one_answer():
    vectoriser = CountVectorizer(token_pattern=r"\w+")
    counts, terms = vectoriser.fit_transform(NOTES), vectoriser.get_feature_names_out()
    expected = ss.LSA(3).fit(counts, terms=terms)
    frame = pd.DataFrame(counts.toarray(), columns=terms)
    texts = [NOTES, np.array(NOTES), pd.Series(NOTES, range(5, 13)), pd.DataFrame({"a": NOTES})]
    for X in [*texts, list(map(tokenize, NOTES)), frame]:
        model = ss.LSA(3).fit(X)
        np.testing.assert_allclose(model.components_, expected.components_, atol=1e-12)
        for same in (X, iter(NOTES), frame, frame.to_numpy() if X is not frame else frame):
            np.testing.assert_allclose(model.transform(same), expected.embedding_, atol=1e-12)
        assert get_positions(model.search("oak")) == get_positions(expected.search([["oak"]])[0])
    assert expected.search(terms == "oak") == expected.search("Oak!")
    assert expected.search(counts[[2]]) == expected.search(NOTES[2])
    assert dict(expected.search(NOTES[2]))[2] == 1


def test_pipelines_clone_and_labels():
    subjects = ["sea"] * 3 + ["wood"] * 3 + ["bread"] * 2
    pipeline = clone(make_pipeline(ss.LSA(3), KNeighborsClassifier(1))).fit(NOTES, subjects)
    pipeline = pickle.loads(pickle.dumps(pipeline))
    assert pipeline.predict(["a ship", "pine", "yeast"]).tolist() == ["sea", "wood", "bread"]
    assert make_pipeline(CountVectorizer(), ss.LSA(3)).fit_transform(NOTES).shape == (8, 3)
    model = ss.LSA(2).set_output(transform="pandas")
    frame = model.fit_transform(pd.Series(NOTES, list("abcdefgh")))
    assert (frame.index.tolist(), frame.columns.tolist()) == (list("abcdefgh"), ["lsa0", "lsa1"])
    assert model.transform(["ship"]).shape == (1, 2)


def test_defaults_work_on_five_short_documents():
    texts = ["red apple", "green apple pie", "fast car", "red sports car", "vitamin D"]
    model = ss.LSA().fit(texts)
    assert model.transform(texts).shape == (5, 5)
    assert [model.search(query)[0][0] for query in ("pie", "sports", "d")] == [1, 3, 4]
    assert ss.LSA().fit(["just one"]).search("one") == [(0, 1)]


def test_vectors_have_an_entry_for_every_topic():
    scores = ss.LSA(3, weighting="count").fit_transform([[2, 1, 0], [1, 2, 0], [0, 0, 2]])
    big, small = 3 / np.sqrt(2), 1 / np.sqrt(2)
    np.testing.assert_allclose(abs(scores), [[big, 0, small]] * 2 + [[0, 2, 0]], atol=1e-14)


def test_duplicates_tie_and_empty_documents_match_nothing():
    model = ss.LSA().fit(["", "ship ocean", "wood", "ship ocean", "..."])
    assert model.n_components_ == 3
    assert model.search("ship", None) == [(1, 1), (3, 1), (0, 0), (2, 0), (4, 0)]
    assert not model.transform(["zebra", ""]).any()
    assert model.transform([]).shape == (0, 3)


def test_a_document_outside_the_topics_has_no_accidental_neighbours():
    model = ss.LSA(2).fit([*NOTES, "xylophone"])
    assert not model.similarity()[-1].any()
    with pytest.raises(ValueError, match="no part in the 2 topics"):
        model.search("xylophone")


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("STRASSE Straße cafe\u0301 CAFÉ", "strasse strasse café café"),
        ("co\u00adoperate, l\u2019eau_x 3.5", "cooperate l eau x 3 5"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("Привет, МИР", "привет мир"),
        ("\uff33\uff36\uff24很快。好", "svd 很 快 很快 好"),
        ("カメラ", "カメ メラ"),
    ],
)
def test_terms_in_other_scripts(text, terms):
    assert tokenize(text) == terms.split()


@pytest.mark.parametrize(
    ("texts", "query"),
    [
        (["轮船在海洋上航行。", "森林里有很多松树。", "面包是用面粉做的。"], "松树"),
        (["轮船在海洋上航行。", "森林里有很多松树。", "面包是用面粉做的。"], "树"),
        (["船が海を渡る", "森に松の木がある", "パンを焼く"], "松の木"),
        (["เรือแล่นในทะเล", "ต้นไม้อยู่ในป่า", "ขนมปังอร่อย"], "ต้นไม้"),
        (["배가 바다를 건넌다", "숲에는 소나무가 많다", "빵을 굽는다"], "소나무"),
    ],
)
def test_search_where_spaces_do_not_mark_words(texts, query):
    assert ss.LSA().fit(texts).search(query)[0][0] == 1


def test_stop_words_and_min_df():
    assert ss.LSA(min_df=2).fit(SHIP_BOAT).terms_ == ["ocean", "ship", "tree", "wood"]
    assert ss.LSA(stop_words=["Ship", "wood"]).fit(SHIP_BOAT).terms_ == ["boat", "ocean", "tree"]
    assert "the" not in ss.LSA(stop_words="english").fit(NOTES).terms_
    counts = np.array([[1, 2, 0], [1, 0, 0], [0, 1, 5]])
    model = ss.LSA(min_df=2).fit(counts)
    np.testing.assert_allclose(
        model.transform(counts)[:, :2], ss.LSA().fit_transform(counts[:, :2]), atol=1e-14
    )


def test_counts_are_not_modified():
    counts = sparse.csr_array(draw_counts().astype(float))
    counts.data[::7] = 0
    before = counts.copy()
    ss.LSA(3, min_df=14).fit(counts).transform(counts)
    assert np.array_equal(counts.data, before.data)
    assert np.array_equal(counts.indices, before.indices)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, ["", "?!"], "empty vocabulary: no document has a word"),
        ({"stop_words": "english"}, ["the and", "of"], "empty vocabulary: only stop words"),
        ({"min_df": 3}, SHIP_BOAT[:3], "empty vocabulary: no word is in 3 documents"),
        ({}, [], "no documents"),
        ({}, ["a b", "b a"], "every word equally"),
        ({}, "one text", "list of documents, not one str"),
        ({}, ["a", None], "document 1 is missing"),
        ({}, pd.Series([None, "a"]), "document 0 is missing"),
        ({}, ["a", 3], "document 1 must be a text or a list of terms, not 3"),
        ({}, [b"a"], "document 0 must be a text"),
        ({}, pd.DataFrame({"a": [1, 2], "b": [0, -1]}), "Negative .* row 1, column 'b'"),
        ({}, [[1, np.nan]], "row 0, column 1 of X is missing"),
        ({"tokenizer": str.lower}, ["a"], "tokenizer gave for document 0 must be a list"),
        ({"tokenizer": "words"}, ["a"], "tokenizer must be a function"),
        ({"weighting": "bm25"}, ["a"], "weighting must be one of"),
        ({"stop_words": "french"}, ["a"], "stop_words must be 'auto', 'english', None or a list"),
        ({"n_components": 0}, ["a"], "n_components must be at least 1"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.LSA(**options).fit(X)


def test_a_query_with_no_known_word_says_so():
    model = ss.LSA().fit(["the ship", "the tree"])
    for query, message in [("zebra", "no known word: .* zebra"), ("", "no known word")]:
        with pytest.raises(ValueError, match=message):
            model.search(query)
    with pytest.raises(ValueError, match="no known word that tells documents apart"):
        model.search("the")
    with pytest.raises(ValueError, match="counts with no names"):
        ss.LSA().fit(draw_counts()).search("ship")


def test_an_index_keeps_no_code(tmp_path):
    def tokenizer(text):
        return text.split("/")

    model = ss.LSA(tokenizer=tokenizer).fit(["New York/city", "York/town", "big/city"])
    model.save(tmp_path / "index")
    with np.load(tmp_path / "index", allow_pickle=False) as archive:
        assert {archive[name].dtype.kind for name in archive} == {"f", "u"}
    again = ss.LSA.load(tmp_path / "index", tokenizer=tokenizer)
    assert again.search("New York") == model.search("New York")
    bare = ss.LSA.load(tmp_path / "index")
    assert bare.search([["New York"]]) == [model.search("New York")]
    for use in (lambda: bare.search("town"), lambda: bare.transform(["town"])):
        with pytest.raises(ValueError, match="custom tokenizer"):
            use()


def test_the_first_version_of_the_file_still_opens():
    model = ss.LSA.load(Path(__file__).parents[1] / "stored/lsa-1.npz")
    assert model.search("boat ocean")[:2] == [(1, 1), (2, pytest.approx(0.937276, abs=1e-6))]


def test_damaged_files_are_rejected(tmp_path):
    original, path = Path(__file__).parents[1] / "stored/lsa-1.npz", tmp_path / "damaged.npz"
    rng, data = np.random.default_rng(0), original.read_bytes()
    expected = ss.LSA.load(original).search("ship")
    for offset in rng.integers(0, len(data), 150):
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 0x55]) + data[offset + 1 :])
        try:
            actual = ss.LSA.load(path).search("ship")
        except ValueError as error:
            actual = expected if path.name in str(error) else error
        assert actual == expected

    arrays = dict(np.load(original))
    header = json.loads(arrays["steadysvd"].tobytes())
    changes = [{name: bad} for name in arrays for bad in (np.zeros(0), np.array("x"))]
    changes += [{"topics": arrays["topics"] * np.nan}, {"documents": arrays["documents"].T}]
    for field in ("terms", "weighting", "labels", "previews"):
        for bad in (7, ["one"], [[1]] * 5, {"a": 1}):
            text = json.dumps(header | {"metadata": header["metadata"] | {field: bad}})
            changes.append({"steadysvd": np.frombuffer(text.encode(), np.uint8)})
    for change in changes:
        np.savez(path, **(arrays | change))
        with pytest.raises(ValueError, match=r"damaged\.npz"):
            ss.LSA.load(path)


@given(st.integers(0, 10**6), st.sampled_from(["log_entropy", "tfidf", "count"]))
def test_the_order_of_the_documents_does_not_matter(seed, weighting):
    counts = draw_counts(seed, (12, 20))
    order = np.random.default_rng(seed).permutation(12)
    first, second = (ss.LSA(4, weighting=weighting).fit(x) for x in (counts, counts[order]))
    np.testing.assert_allclose(first.components_, second.components_, atol=1e-9)
    np.testing.assert_allclose(first.embedding_[order], second.embedding_, atol=1e-9)


@pytest.mark.parametrize(("collection", "min_precision"), [("med", 0.685), ("cranfield", 0.325)])
def test_mean_average_precision(shared_data, collection, min_precision):
    def read_rows(name):
        lines = (shared_data / "text" / collection / f"{name}.tsv").read_text().splitlines()
        return [line.split("\t") for line in lines[1:]]

    (names, texts), judgements = zip(*read_rows("docs"), strict=True), read_rows("qrels")
    model, precisions = ss.LSA(100).fit(texts), []
    for query, text in read_rows("queries"):
        relevant = {name for judged, name in judgements if judged == query}
        hits = np.array([names[i] in relevant for i, _ in model.search(text, top=None)])
        precisions.append((hits.cumsum()[hits] / (1 + np.flatnonzero(hits))).mean())
    print(f"{collection}: {np.mean(precisions):.4f}")
    assert np.mean(precisions) >= min_precision
    assert np.array_equal(ss.LSA(100).fit(texts).components_, model.components_)


def test_several_queries_give_one_result_list_each():
    model = ss.LSA(2, weighting="count").fit(SHIP_BOAT)
    expected = [model.search("tree", 3), model.search("boat ocean", 3)]
    texts = ["tree", "boat ocean"]
    counts = sparse.csr_array([[0, 0, 0, 1, 0], [1, 1, 0, 0, 0]])
    for queries in texts, iter(texts), pd.Series(texts), [["tree"], ["boat", "ocean"]], counts:
        assert model.search(queries, 3) == expected
    assert model.search([]) == []
    with pytest.raises(ValueError, match="query 1 has no known word"):
        model.search(["tree", "zebra"])


@pytest.mark.parametrize(
    "spellings",
    [
        ["Ship", "SHIP", "ship"],
        ["\u0130stanbul", "istanbul", "\u0130STANBUL", "ISTANBUL"],
        ["\u0131\u015f\u0131k", "I\u015eIK", "I\u015f\u0131k"],
        ["\u03bf\u03b4\u03cc\u03c2", "\u039f\u0394\u039f\u03a3", "\u039f\u03b4\u03cc\u03c2"],
        ["Stra\u00dfe", "STRASSE", "STRA\u1e9eE"],
        ["\u0390", "\u0390".upper()],
    ],
)
def test_words_match_in_any_letter_case(spellings):
    for documents in [*spellings, "other"], [[word] for word in [*spellings, "other"]]:
        assert len(ss.LSA().fit(documents).terms_) == 2
    for indexed in spellings:
        from_counts = ss.LSA().fit(np.eye(2), terms=["other", indexed])
        for model in ss.LSA().fit(["other", indexed]), from_counts:
            assert model.search(spellings, 1) == [[(1, 1)]] * len(spellings)
            assert model.search([spellings], 1) == [[(1, 1)]]
            np.testing.assert_allclose(model.similarity(spellings)[:, 1], 1)
        assert ss.LSA(stop_words=[indexed]).fit([*spellings, "other"]).terms_ == ["other"]


def test_function_words_have_a_negligible_weight_in_english_alone():
    texts = ["what is it that they would do", "the ship is on the sea", "the pine is a tree"]
    query = "what would they do about a ship"
    assert ss.LSA().fit(texts).search(query)[0][0] == 1
    assert ss.LSA(stop_words=None).fit(texts).search(query)[0][0] == 0
    assert ss.LSA().fit(texts).search("what would they do")[0][0] == 0
    danish = ["en and svømmer på søen", "skibet sejler på havet", "træet står ved vejen"]
    weights = (ss.LSA(stop_words=words).fit(danish).term_weights_ for words in ("auto", None))
    np.testing.assert_array_equal(*weights)


def test_a_small_topic_beside_a_huge_count_is_kept():
    model = ss.LSA(weighting="count").fit([[1e14, 0, 0], [0, 2, 1], [0, 1, 2]])
    np.testing.assert_allclose(model.singular_values_, [1e14, 3, 1])
