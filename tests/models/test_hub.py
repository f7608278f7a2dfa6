import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants

from retinacast.errors import DownloadError, InputError
from retinacast.models import hub


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """An empty cache, and a server in the hub's place that gives `answer` and lists its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            if server.answer:
                status, code = server.answer
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.end_headers()

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.answer = [], None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_folder_gives_its_file_or_says_what_it_lacks(tmp_path):
    (tmp_path / "a.json").touch()
    assert hub.fetch_file(str(tmp_path), "a.json") == tmp_path / "a.json"
    with pytest.raises(InputError, match=r"has no b\.json"):
        hub.fetch_file(str(tmp_path), "b.json")
    with pytest.raises(InputError, match="is a file"):
        hub.fetch_file(str(tmp_path / "a.json"), "a.json")
    with pytest.raises(InputError, match="neither a folder nor"):
        hub.fetch_file(str(tmp_path / "absent"), "a.json")


def test_a_cached_file_needs_no_network(tmp_path, local_hub):
    repository = tmp_path / "models--some--model"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    cached = repository / "snapshots" / ("a" * 40) / "a.json"
    cached.parent.mkdir(parents=True)
    cached.touch()
    assert hub.fetch_file("some/model", "a.json") == cached
    assert local_hub.requests == []


@pytest.mark.parametrize(
    ("answer", "advice"),
    [(None, "when online"), ((503, ""), "when online"), ((404, "RepoNotFound"), "Check the name")],
)
def test_a_failure_is_reported_after_one_request_and_without_warnings(local_hub, caplog, answer, advice):
    local_hub.answer = answer
    with pytest.raises(DownloadError, match=rf"a\.json.*some/model.*{advice}"):
        hub.fetch_file("some/model", "a.json")
    assert len(local_hub.requests) == 1
    assert not caplog.records


@pytest.mark.usefixtures("local_hub")
def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(hub, "PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        template = f"http://127.0.0.1:{silent.getsockname()[1]}/{{repo_id}}/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        with pytest.raises(DownloadError, match=r"timed out.*when online"):
            hub.fetch_file("some/model", "a.json")


def test_a_damaged_weights_file_is_named(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match=r"model\.safetensors could not be read"):
        hub.read_safetensors(tmp_path / "model.safetensors")


def test_weights_are_assigned_all_or_none():
    import keras

    variables = {name: keras.Variable(np.zeros(2, np.float32)) for name in "abc"}
    with pytest.raises(InputError, match=r"1 missing \(c\), 1 left over \(d\), .*b is \(3,\), not \(2,\)"):
        hub.assign_weights(variables, {"a": np.ones(2), "b": np.ones(3), "d": np.ones(2)}, "file")
    assert variables["a"].numpy().tolist() == [0, 0]
    hub.assign_weights(variables, {"c": np.full(2, 3), "b": np.full(2, 2), "a": np.ones(2)}, "file")
    assert [variables[name].numpy()[0] for name in "abc"] == [1, 2, 3]
