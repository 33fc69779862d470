"""The files in examples/serving: the clients against mocks on loopback, and the real server if it is here."""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

EXAMPLES = Path(__file__).parents[2] / "examples" / "serving"
MAX_BATCH_SIZE = int(
    re.search(r"max_batch_size { value: (\d+)", (EXAMPLES / "batching.config").read_text())[1]
)
TEXTS = ["Big cat sings.", "", "dog " * 1100] + ["Red dog runs."] * MAX_BATCH_SIZE


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PYTHONUTF8", "1")


def run_client(python, name, *arguments):
    command = [python, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)


def assert_translated(result):
    assert result.returncode == 0, result.stderr
    first, blank, _, *rest = result.stdout.splitlines()
    assert (first, blank, rest) == ("Groß katze singt.", "", ["Rot hund rennt."] * MAX_BATCH_SIZE)
    assert re.findall(r"Text (\d+) was cut", result.stderr) == ["3"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def rest_mock(session):
    """The row format of TF Serving's REST API, in front of the session, which is warmed up like a server."""
    session.run("translate", text=["Dog."])
    session.run("translate_with_options", text=["Dog."], options=[""])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != "/v1/models/toy:predict":
                status, reply = 404, {"error": "Servable not found for request"}
            elif len(request["instances"]) > MAX_BATCH_SIZE:
                status, reply = 400, {"error": "Task size is larger than maximum input batch size"}
            else:
                rows = [row if isinstance(row, dict) else {"text": row} for row in request["instances"]]
                inputs = {name: [row[name] for row in rows] for name in rows[0]}
                outputs = session.run(request["signature_name"], **inputs)
                rows = zip(*outputs.values(), strict=True)
                status, reply = 200, {"predictions": [dict(zip(outputs, row, strict=True)) for row in rows]}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply, ensure_ascii=False).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_rest_client(rest_mock):
    assert_translated(
        run_client(sys.executable, "rest_client.py", "--url", rest_mock, "--model", "toy", *TEXTS)
    )


def test_the_rest_client_sends_options_and_shows_a_rows_error(rest_mock):
    client = (sys.executable, "rest_client.py", "--url", rest_mock, "--model", "toy", "Red dog runs.")
    assert run_client(*client, "--options", '{"prefix": "Grün"}').stdout.startswith("Grün ")
    refused = run_client(*client, "--options", '{"beam_size": 99}')
    assert (refused.returncode, refused.stdout) == (1, "")
    assert refused.stderr.startswith("Text 1 was refused: `beam_size` must be")


def test_the_rest_client_shows_the_servers_error(rest_mock):
    result = run_client(sys.executable, "rest_client.py", "--url", rest_mock, "--model", "other", "Dog.")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == 'The server answered 404: {"error": "Servable not found for request"}\n'


@pytest.fixture
def grpc_mock(server_protos, rest_mock):
    command = [*server_protos, "grpc", rest_mock]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"127.0.0.1:{int(server.stdout.readline())}"


def test_the_grpc_client(session, grpc_mock):
    client = (session.python, "grpc_client.py", "--address", grpc_mock)
    assert_translated(run_client(*client, "--model", "toy", *TEXTS))
    steered = run_client(*client, "--model", "toy", "Red dog runs.", "--options", '{"prefix": "Grün"}')
    assert steered.stdout.startswith("Grün ")
    refused = run_client(*client, "--model", "other", "Dog.")
    assert refused.returncode == 1
    assert refused.stderr.endswith("failed with NOT_FOUND: Servable not found for request\n")


def test_the_compose_file_mounts_what_its_flags_name():
    (service,) = yaml.safe_load((EXAMPLES / "compose.yaml").read_text())["services"].values()
    name = service["environment"]["MODEL_NAME"]
    flags = dict(flag.partition("=")[::2] for flag in service["command"])
    recommended = re.search(
        r"`(--tensorflow_\w+)=(\d+)`", (EXAMPLES.parents[1] / "docs/speed.md").read_text()
    )
    assert flags.keys() == {"--enable_batching", "--batching_parameters_file", recommended[1]}
    assert flags[recommended[1]] == recommended[2]
    assert service["volumes"] == [
        f"../../savedmodels/{name}:/models/{name}:ro",
        f"./batching.config:{flags['--batching_parameters_file']}:ro",
    ]
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])


@pytest.mark.skipif(
    shutil.which("tensorflow_model_server") is None,
    reason="tensorflow_model_server is not on PATH, so the real server was not tested",
)
@pytest.mark.parametrize("batching", [False, True])
def test_the_real_server(export_folder, tmp_path, batching):
    port = free_port()
    command = [
        "tensorflow_model_server",
        "--model_name=toy",
        f"--model_base_path={export_folder}",
        f"--port={free_port()}",
        f"--rest_api_port={port}",
    ]
    if batching:
        command += ["--enable_batching", f"--batching_parameters_file={EXAMPLES / 'batching.config'}"]
    client = (sys.executable, "rest_client.py", "--url", f"http://127.0.0.1:{port}", "--model", "toy")
    log = tmp_path / "server.log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 300
            while run_client(*client, "Dog.").returncode != 0:
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            assert_translated(run_client(*client, *TEXTS))
        finally:
            server.kill()
