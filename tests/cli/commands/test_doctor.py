import json

from starlette.responses import JSONResponse

from tests.cli.fork_server import run_forked_cli


def test_doctor_reports_unenforced_format_and_failed_server(ollama):
    ollama.faults = [JSONResponse({"response": "Hello!", "done": True})]
    process = run_forked_cli("doctor", "-s", "magic", "-s", "no-such-program", "--json")
    assert process.returncode == 1
    assert {check["name"]: check["ok"] for check in json.loads(process.stdout)["checks"]} == {
        **dict.fromkeys(["ollama", "model", "context", "prefill", "server magic"], True),
        **dict.fromkeys(["format", "server no-such-program"], False),
    }


def test_doctor_suppresses_toolbox_warnings(ollama, faulty_server_url):
    server_arguments = ("-s", faulty_server_url, "-s", "no-such-program")
    assert "no-such-program" in run_forked_cli("tools", *server_arguments).stderr
    process = run_forked_cli("doctor", *server_arguments)
    assert "FAIL  server no-such-program" in process.stdout
    assert process.stderr == ""
