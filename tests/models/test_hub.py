import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import repeat

import numpy as np
import pytest
from huggingface_hub import constants

from retinacast.errors import DownloadError, InputError
from retinacast.models import hub


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """An empty cache, and a server in the hub's place that gives its `failures` in turn, then the file."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            if (failure := next(server.failures, (200, ""))) is None:
                return  # The connection closes without an answer.
            self.send_response(failure[0])
            self.send_header("X-Error-Code", failure[1])
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", '"tag"')
            self.send_header("Content-Length", "2")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.failures = [], iter(())
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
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


def cache(folder, name, commit):
    repository = folder / f"models--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    cached = repository / "snapshots" / commit / "a.json"
    cached.parent.mkdir(parents=True)
    cached.touch()
    return cached


def test_a_cached_file_needs_no_network(tmp_path, local_hub):
    cached = cache(tmp_path, "some/model", "a" * 40)
    assert hub.fetch_file("some/model", "a.json") == cached
    assert local_hub.requests == []


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(local_hub, status):
    local_hub.failures = iter([(status, "")] * 3)
    assert hub.fetch_file("some/model", "a.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (None, "when online"),
        ((503, ""), "503.*when online"),
        ((404, "RepoNotFound"), "Check the name"),
        ((404, "EntryNotFound"), "no such file"),
        ((401, "GatedRepo"), "gated.*hf auth login"),
        ((403, "GatedRepo"), "Ask for access"),
    ],
)
def test_a_lasting_failure_says_what_to_do(local_hub, failure, advice):
    local_hub.failures = repeat(failure)
    with pytest.raises(DownloadError, match=rf"a\.json.*some/model.*{advice}"):
        hub.fetch_file("some/model", "a.json")


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k", "openai-community/gpt2"])
def test_a_default_model_is_fetched_at_its_commit_though_a_newer_one_is_cached(tmp_path, local_hub, name):
    newer = cache(tmp_path, name, "b" * 40)
    assert hub.fetch_file(name, "a.json") != newer
    assert set(local_hub.requests) == {f"/{name}/resolve/{hub.REVISIONS[name]}/a.json"}


def test_a_damaged_weights_file_is_named(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match=r"model\.safetensors could not be read"):
        hub.read_safetensors(tmp_path / "model.safetensors")


def test_every_name_and_shape_of_the_weights_must_fit():
    shapes = dict.fromkeys("abc", (2,))
    with pytest.raises(InputError, match=r"1 missing \(c\), 1 left over \(d\), .*b is \(3,\), not \(2,\)"):
        hub.check_shapes(shapes, {"a": np.ones(2), "b": np.ones(3), "d": np.ones(2)}, "file")
    hub.check_shapes(shapes, dict.fromkeys("cba", np.ones(2)), "file")
