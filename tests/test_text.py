"""TF-IDF."""

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

import gougu as gg
from gougu import example
from gougu.text.tfidf import TfIdf, _terms


def test_english_weights_are_scikit_learns():
    texts = [text for text in example.texts() if text.isascii()]
    ours, theirs = TfIdf(), TfidfVectorizer(token_pattern=r"\w+", sublinear_tf=True)
    np.testing.assert_allclose(
        ours.documents(pl.Series(texts)).toarray(), theirs.fit_transform(texts).toarray(), rtol=1e-6
    )
    asked = ["the the cat zzz", ""]
    np.testing.assert_allclose(ours.queries(pl.Series(asked)).toarray(), theirs.transform(asked).toarray(), rtol=1e-6)


def test_chinese_gives_characters_and_neighbouring_pairs():
    terms = _terms(pl.Series(["我的\uff29Phone没电。好"]))["term"]
    assert sorted(terms) == sorted(["我", "的", "我的", "iphone", "没", "电", "没电", "好"])
    assert sorted(term for term in _terms(pl.Series(["一二三四"]))["term"] if len(term) == 2) == sorted(
        ["一二", "二三", "三四"]
    )


def test_chinese_is_found_by_its_words():
    tfidf, texts = TfIdf(), example.texts()
    found = gg.knn(tfidf.documents(pl.Series(texts)), tfidf.queries(pl.Series(["行李丢了"])), k=1, metric="cosine")
    assert texts[found.ids[0, 0]] == "我的行李在机场弄丢了。"
