"""From a text in any script to its terms."""

import re
import unicodedata
from collections.abc import Callable, Iterable

type Tokenizer = Callable[[str], Iterable[str]]

_IDEOGRAPHS = "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
#: Thai and Lao, Myanmar, Khmer, kana and Hangul: spaces do not mark their words, or not all.
_SYLLABARIES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\uac00-\ud7a3"
_UNSPACED = re.compile(f"([{_IDEOGRAPHS}{_SYLLABARIES}]+)")
_IDEOGRAPH = re.compile(f"[{_IDEOGRAPHS}]")
_ZERO_WIDTH_SPACE = 0x200B
#: The marks that capitals gain or lose: the dot of Turkish and Lithuanian i, and Greek accents.
_CASE_DEPENDENT_MARKS = re.compile("(?<=[ij\u0328])\u0307|(?<=[\u03b1-\u03c9])[\u0300-\u036f]+")


class _Separators(dict[int, int | None]):
    """A table for ``str.translate`` that turns all but letters, marks and digits into spaces.

    The ``\\w`` of a regular expression would cut Hindi or Tamil words at every vowel sign.
    """

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        is_invisible = category == "Cf" or 0xFE00 <= code <= 0xFE0F  # as a soft hyphen is
        if is_invisible and code != _ZERO_WIDTH_SPACE:
            self[code] = None
        else:
            self[code] = code if category[0] in "LMN" else ord(" ")
        return self[code]


_SEPARATORS = _Separators()


def tokenize(text: str) -> list[str]:
    """Return case-folded words. Scripts that lack spaces give overlapping pairs of characters.

    >>> tokenize("Ship-shape 海洋船")
    ['ship', 'shape', '海', '洋', '船', '海洋', '洋船']
    """
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SEPARATORS)
    if text.isascii():
        return text.split()
    parts = _UNSPACED.split(text)
    terms = " ".join(parts[::2]).split()
    for run in parts[1::2]:
        terms += [run] if len(run) == 1 else _IDEOGRAPH.findall(run)  # each is a word by itself
        terms += map(str.__add__, run, run[1:])
    return terms


def fold_case(term: str) -> str:
    """Return a key that is the same for a word in any letter case, in any language.

    ``str.casefold`` is not enough: Turkish pairs ``I`` with a dotless i, and Greek capitals are
    written without accents.

    >>> fold_case("\u0130STANBUL") == fold_case("istanbul")
    True
    """
    if term.isascii():
        return term.lower()
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", term).casefold())
    return _CASE_DEPENDENT_MARKS.sub("", folded.replace("\u0131", "i"))


def extract_terms(document: object, tokenizer: Tokenizer | None, name: str) -> Iterable[str]:
    """Return the terms of a text or of a list of terms, which errors call ``name``."""
    if isinstance(document, str):
        if tokenizer is None:
            return tokenize(document)
        document, name = tokenizer(document), f"what the tokenizer gave for {name}"
    if not isinstance(document, str | bytes) and isinstance(document, Iterable):
        terms = list(document)
        if all(issubclass(kind, str) for kind in set(map(type, terms))):
            return terms
    if document is None or str(document) in ("nan", "<NA>"):
        raise ValueError(f"{name} is missing ({document}): drop it, or make it an empty text")
    expected = "a list of terms" if isinstance(document, str) else "a text or a list of terms"
    raise TypeError(f"{name} must be {expected}, not {document!r:.40}")
