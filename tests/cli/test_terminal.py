import json

from tests.cli.fork_server import run_forked_cli


def test_control_characters_are_escaped_in_text_and_json_output(faulty_server_url):
    text = "a\x1b[2J\x9b\x07\u202e[bold]b"
    arguments = ("call", "echo", json.dumps({"text": text}), "-s", faulty_server_url)
    assert run_forked_cli(*arguments).stdout == "a\\u001b[2J\\u009b\\u0007\\u202e[bold]b\n"
    json_output = run_forked_cli(*arguments, "--json").stdout
    assert json_output.isascii()
    assert json.loads(json_output)["result"] == text
