import csv
import random
from dataclasses import replace
from pathlib import Path

import pytest

from structured_router.batch.rows import open_rows
from structured_router.errors import UsageError
from structured_router.limits import MAX_ROW_CHARACTERS


def parse_file(file_name, content):
    Path(file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(open_rows(file_name))


@pytest.mark.parametrize(
    "content",
    [
        'id,prompt,Team\n007,"Hi, you",é\n',
        "\ufeffID;Prompt;Team\r\n\r\n007;Hi, you;é\r\n;;\r\n",
        "Requests for May\n\n id \t PROMPT \tTeam\n007\tHi, you\té",
        'sep=,\rid, prompt, Team,\r007, "Hi, you", é,\r',
    ],
)
def test_csv_dialects_parse_to_same_fields(content):
    (row,) = parse_file("in.csv", content)
    assert (row.fields, row.error) == ({"id": "007", "prompt": "Hi, you", "Team": "é"}, None)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_round_trips_special_characters(delimiter):
    generator = random.Random(0)
    cells = ["x" + "".join(generator.choices('a,;"\n\t é|', k=6)) + "x" for _ in range(200)]
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["prompt", "note"], *([cell, cell] for cell in cells)]
        )
    assert [row.fields for row in open_rows("in.csv")] == [
        {"prompt": cell, "note": cell} for cell in cells
    ]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_error"),
    [
        ("in.csv", "id,prompt\n1,Hi, you\n2,ok\n", "3 cells, but the header has 2"),
        ("in.csv", b"id,prompt\n1,caf\xe9\n2,ok\n", "not UTF-8"),
        ("in.csv", 'id,prompt\n1,"Hi" you\n2,ok\n', "quotation mark"),
        ("in.csv", "tools,prompt\n[,Hi\n,ok\n", "`tools` cell is not valid JSON"),
        ("in.jsonl", '\n{"prompt": \n{"Prompt": "ok"}\n', "not valid JSON"),
        ("in.jsonl", '\n{"prompt": 5}\n{"prompt": "ok"}\n', "needs a `prompt`"),
        ("in.jsonl", '\n[1, 2]\n{"prompt": "ok"}\n', "got list"),
    ],
)
def test_invalid_row_does_not_fail_other_rows(file_name, content, expected_error):
    invalid_row, valid_row = parse_file(file_name, content)
    assert invalid_row.line_number == 2 and expected_error in invalid_row.error
    assert (valid_row.fields["prompt"], valid_row.error) == ("ok", None)


@pytest.mark.parametrize(
    ("file_name", "template"),
    [
        ("in.txt", "HALFHALF\nok\n"),
        ("in.jsonl", 'HALFHALF\n"ok"\n'),
        ("no-suffix", '{"prompt": "HALFHALF"}\n{"prompt": "ok"}\n'),
        ("in.csv", "tools,prompt\n,HALFHALF\n,ok\n"),
        ("in.csv", 'prompt\n"HALFHALF\nrest of the cell\n"\nok\n'),
        ("in.csv", 'prompt\n"HALF\nHALF\nrest of the ""cell""\n"\nok\n'),
        ("in.csv", 'prompt,note\n"HALF\n","HALF"\nok,\n'),
    ],
)
def test_oversized_row_fails_alone(file_name, template):
    content = template.replace("HALF", "x" * (MAX_ROW_CHARACTERS // 2))
    oversized_row, valid_row = parse_file(file_name, content)
    Path(file_name).unlink()
    assert f"{MAX_ROW_CHARACTERS:,} characters" in oversized_row.error
    assert (valid_row.fields["prompt"], valid_row.error) == ("ok", None)
    assert valid_row.line_number == template.count("\n")


def test_invalid_python_row_fails_alone():
    text = "x" * MAX_ROW_CHARACTERS
    source = [text, {"messages": [{"content": text}]}, {"prompt": "a", (1, 2): "b"}, "ok"]
    *oversized_rows, non_json_row, valid_row = open_rows(source)
    assert all("exceeds the maximum" in row.error and not row.fields for row in oversized_rows)
    assert "not JSON data" in non_json_row.error and valid_row.error is None


@pytest.mark.parametrize(
    ("file_name", "content", "expected_error"),
    [
        ("in.csv", "id,text\n1,a", "no header"),
        ("in.csv", "prompt\na".encode("utf-16"), "UTF-8"),
        ("in.csv", 'prompt,"note\na,b', "quotation mark"),
        ("in.json", '[\n{"prompt": "a"}]', "JSONL"),
    ],
)
def test_unreadable_file_raises_with_cause(file_name, content, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        parse_file(file_name, content)


def test_digest_depends_on_validity_but_not_on_error_wording():
    (row,) = open_rows([{"prompt": "a", "Prompt": "b"}])
    assert replace(row, error="Reworded.").digest == row.digest
    assert replace(row, error=None).digest != row.digest
