"""Finds sentences, and shortens text for one line of a prompt or a terminal."""

import re

_SENTENCE_BOUNDARY = re.compile(r"(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s|\n\n")
_COMPLETE_SENTENCES = re.compile(r".*(?<!e\.g)(?<!i\.e)[.!?](?= )")


def get_first_sentence(text: str, max_length: int) -> str:
    return truncate_text(_SENTENCE_BOUNDARY.split(text.strip(), maxsplit=1)[0], max_length)


def truncate_text(text: str, max_length: int) -> str:
    """Return one line of at most `max_length` characters that ends at a sentence or a word."""
    text = " ".join(text[: 4 * max_length].split())
    if len(text) <= max_length:
        return text
    sentences = _COMPLETE_SENTENCES.match(text[: max_length + 1])
    if sentences and len(sentences[0]) > max_length // 3:
        return sentences[0]
    return text[:max_length].rsplit(" ", 1)[0]


def has_question_mark(text: str) -> bool:
    return any(mark in text for mark in "?\uff1f\u061f")
