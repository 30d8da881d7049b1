"""LSA on synthetic corpora, against scikit-learn's randomized solver."""

from functools import cache, partial

import numpy as np

import steadysvd as ss
from benchmarks.harness import LazyCase

TOPIC_COUNT = 100


@cache
def create_corpus(document_count, vocabulary_size, latent_topic_count=200):
    """Return texts of about 130 words: half from a global Zipf law, half from a topic's."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("etaoinshrdlu"), (vocabulary_size, 6))
    vocabulary = np.array(["".join(word) for word in letters])
    texts = []
    for length in rng.integers(40, 220, document_count):
        ranks = (vocabulary_size ** rng.random(length)).astype(int)
        topics = rng.choice((latent_topic_count ** rng.random(2)).astype(int), length)
        offsets = topics * (vocabulary_size // latent_topic_count) * rng.integers(0, 2, length)
        texts.append(" ".join(vocabulary[(ranks + offsets) % vocabulary_size]))
    return texts


def prepare_fit_from_counts(document_count, vocabulary_size):
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.pipeline import make_pipeline

    counts = CountVectorizer().fit_transform(create_corpus(document_count, vocabulary_size))
    peer = make_pipeline(TfidfTransformer(), TruncatedSVD(TOPIC_COUNT, random_state=0))
    peers = {"scikit-learn": partial(peer.fit_transform, counts)}
    return partial(ss.LSA(TOPIC_COUNT).fit, counts), peers


def create_peer_pipeline():
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    return make_pipeline(TfidfVectorizer(), TruncatedSVD(TOPIC_COUNT, random_state=0))


def prepare_fit_from_texts(document_count, vocabulary_size):
    texts = create_corpus(document_count, vocabulary_size)
    peers = {"scikit-learn": partial(create_peer_pipeline().fit_transform, texts)}
    return partial(ss.LSA(TOPIC_COUNT).fit, texts), peers


def prepare_search(document_count, vocabulary_size):
    from sklearn.preprocessing import normalize

    texts, model = create_corpus(document_count, vocabulary_size), create_peer_pipeline()
    embeddings, query = normalize(model.fit_transform(texts)), texts[0][:34]
    peers = {"scikit-learn": lambda: np.argsort(embeddings @ model.transform([query])[0])[-10:]}
    return partial(ss.LSA(TOPIC_COUNT).fit(texts).search, query), peers


def prepare_counting(document_count, vocabulary_size):
    """Count with the same tokenizer on both sides."""
    from sklearn.feature_extraction.text import CountVectorizer

    from steadysvd.text.counting import count_all_terms
    from steadysvd.text.tokens import tokenize

    texts = create_corpus(document_count, vocabulary_size)
    peers = {"CountVectorizer": partial(CountVectorizer(analyzer=tokenize).fit_transform, texts)}
    return partial(count_all_terms, texts, None), peers


def iter_cases():
    for corpus_shape in ((1200, 12_000), (8000, 30_000)):
        name = f"{corpus_shape[0]} documents, {TOPIC_COUNT} topics"
        yield LazyCase(
            f"LSA from counts, {name}", partial(prepare_fit_from_counts, *corpus_shape), 2
        )
        yield LazyCase(f"LSA from texts, {name}", partial(prepare_fit_from_texts, *corpus_shape))
    yield LazyCase("LSA term counts, 1200 documents", partial(prepare_counting, 1200, 12_000))
    yield LazyCase("LSA search, 1200 documents", partial(prepare_search, 1200, 12_000))
