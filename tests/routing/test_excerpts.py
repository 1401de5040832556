import json

import pytest

from structured_router.routing.excerpts import narrow_text
from structured_router.routing.words import estimate_tokens

LINES = [f"entry {index}: the valve is shut" for index in range(3000)]
LINES[2500] = "entry 2500: the compressor overheated"


@pytest.mark.parametrize(
    "text",
    ["\n".join(LINES), json.dumps([{"line": line} for line in LINES]), " ".join(LINES)],
    ids=["lines", "json", "prose"],
)
def test_part_that_bears_on_the_query_is_kept_between_markers(text):
    excerpt = narrow_text(text, "What happened to the compressor?", 300)
    before, _, after = excerpt.partition("compressor overheated")
    assert "[cut: " in before and "[cut: " in after
    assert estimate_tokens(excerpt) <= 320


def test_text_that_fits_is_unchanged():
    assert narrow_text("a\n\nb\n", "b", 50) == "a\n\nb\n"
