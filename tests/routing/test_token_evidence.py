import json
import random

import pytest

from structured_router.records.model import Reply, Token
from structured_router.routing.token_evidence import read_evidence

STRINGS = ["", "a", '"', "\\", "{", "},", ":", "[1]", "é\n"]


def generate_value(rng, depth):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice(STRINGS)
        case 1:
            return rng.choice([0, -1.5e20, True, None])
        case 2:
            return [generate_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(STRINGS): generate_value(rng, depth - 1) for _ in range(rng.randrange(4))}


def list_property_paths(value, path=()):
    if not isinstance(value, dict | list):
        return []
    entries = list(value.items() if isinstance(value, dict) else enumerate(value))
    own_paths = [(*path, key) for key, _ in entries if isinstance(value, dict)]
    return own_paths + [p for key, item in entries for p in list_property_paths(item, (*path, key))]


def test_every_property_of_a_random_document_is_found():
    rng = random.Random(0)
    for _ in range(500):
        value = generate_value(rng, 4)
        text = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=False)
        assert set(read_evidence(Reply(text=text))) == set(list_property_paths(value))


def test_probabilities_belong_to_their_property():
    pieces = [
        ('{"a": 1', 1),
        (",", 0.5),
        (' "b', 0.8),
        ('":', 1),
        (' "', 1),
        ("x", 0.3),
        ("y", 0.2),
        ('"}', 1),
    ]
    tokens = [
        Token(text=text, probability=p, alternatives={" null": 0.6} if text == ' "' else {})
        for text, p in pieces
    ]
    evidence = read_evidence(Reply(text='{"a": 1, "b": "xy"}', tokens=tuple(tokens)))["b",]
    assert evidence.key_probability == pytest.approx(0.4)
    assert (evidence.first_probability, evidence.min_probability) == (0.3, 0.2)
    assert evidence.null_probability == 0.6
