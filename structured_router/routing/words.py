"""Splits text by shapes that every language shares."""

import re
import unicodedata
from contextlib import suppress

from structured_router.routing.caching import cache_by_size

_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|\d+|[^\W\d_{_UNSPACED_SCRIPTS}]+")
CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NUMBER = re.compile(r"\d{1,40}(?:[.,]\d{1,40}){0,8}(?:[eE][-+]?\d{1,2})?")
_URL = re.compile(r"\bhttps?://\S+")
_PATH = re.compile(r"(?<!\S)(?:[~.]?/|[A-Za-z]:\\)\S*?(?:\.(\w+))?(?!\S)")
QUOTATION = re.compile(r'```\w*\n(.{1,20000}?)\n?```|["“`]([^"”`\n]{8,2000})["”`]', re.S)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
YEAR = re.compile(r"(?<![\d#])(?:19|20)\d\d(?!\d)")
# Errs on the high side: small vocabularies spend a token on each digit and punctuation mark.
_TOKEN = re.compile(r"[A-Za-z]{1,7}|\S|\n")
STEM_LENGTH = 5
_MIN_STEM_LENGTH = 3


@cache_by_size
def estimate_tokens(text: str) -> int:
    return len(_TOKEN.findall(text))


@cache_by_size
def split_words(text: str) -> tuple[str, ...]:
    """Return the runs of letters and of digits, without case and accents."""
    text = unicodedata.normalize("NFKD", CASE_BOUNDARY.sub(" ", text).casefold())
    if not text.isascii():
        text = "".join(character for character in text if not unicodedata.combining(character))
    return tuple(word.lstrip("0") or "0" for word in _WORD.findall(text))


def find_stems(text: str) -> set[str]:
    """Return the start of each longer word, which stands in for a stemmer of any language."""
    words = (word for word in split_words(text) if not word.isdigit())
    return {word[:STEM_LENGTH] for word in words if len(word) >= _MIN_STEM_LENGTH}


def name_shapes(text: str) -> str:
    """Replace each URL and path by its kind, and drop quotations: their words name no tool."""
    text = _URL.sub("URL", QUOTATION.sub("", text))
    return _PATH.sub(lambda path: f"{path[1]} file" if path[1] else "directory path", text)


def find_numbers(text: str) -> list[set[float]]:
    """Return the readings of each number, since a comma may mark decimals, thousands or a list."""
    numbers = []
    for literal in _NUMBER.findall(text):
        readings = set()
        swapped = literal.replace(".", "").replace(",", ".") if "," in literal else literal
        for spelling in (literal.replace(",", ""), swapped, *literal.split(",")):
            with suppress(ValueError):
                readings.add(float(spelling))
        numbers.append(readings)
    return numbers
