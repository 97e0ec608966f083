"""`raymorph weights`, with a server on the loopback interface in place of the makers'."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import torch

from raymorph.cli import main
from raymorph.errors import UserError
from raymorph.mad.detectors import DETECTORS
from raymorph.pretrained.weights import Weights
from raymorph.recognition import pocketnet
from raymorph.recognition.catalog import BUILT_IN, find_system, installed_names
from raymorph.stages.weights import pretrained_models, weights


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """Two different files of PocketNet."""
    folder = tmp_path_factory.mktemp("fetched")
    layout = pocketnet.port().shapes()
    for value in (1, 2):
        tensors = {key: torch.full(shape, value / 9) for key, shape in layout.items()}
        torch.save(tensors, folder / f"{value}backbone.pth")
    return sorted(folder.iterdir())


@pytest.fixture
def server(monkeypatch):
    """Stands at PocketNet's address."""

    class Handler(BaseHTTPRequestHandler):
        status = 200
        body = b""
        missing = 0  # bytes that it promises and does not send
        requests = 0

        def do_GET(self):
            Handler.requests += 1
            self.send_response(self.status)
            self.send_header("Content-Length", len(self.body) + self.missing)
            self.end_headers()
            self.wfile.write(self.body)

        def log_message(self, *_): ...

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        system = BUILT_IN["pocketnet"]
        address = f"http://127.0.0.1:{running.server_port}/backbone.pth"
        monkeypatch.setitem(BUILT_IN, "pocketnet", system._replace(weights=replace(system.weights, download=address)))
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield Handler
        running.shutdown()


def test_every_model_is_listed_with_its_source_and_terms_and_none_is_fetched(own_weights, server, capsys):
    main(["weights"])
    listing = capsys.readouterr().out
    names = {model.name for model in pretrained_models()}
    assert names >= {*BUILT_IN, "retinaface", "stylegan2", "vq-f4", "vgg16", "resnet18"}
    for model in pretrained_models():
        assert f"{model.name} ({model.purpose}): {'installed' if model.name == 'dlib' else 'not installed'}" in listing
        assert model.weights.terms
        assert model.weights.terms in listing
        assert model.weights.source in listing
    with pytest.raises(UserError, match="raymorph weights"):
        find_system("pocketnet")
    assert server.requests == 0


def test_a_model_is_downloaded_once(own_weights, server, fetched, capsys):
    server.body = fetched[0].read_bytes()
    main(["weights", "PocketNet", "--download"])
    assert capsys.readouterr().out == f"Put pocketnet in {own_weights}/pocketnet.pth. Terms: CC BY-NC-SA 4.0.\n"
    assert [path.read_bytes() for path in own_weights.iterdir()] == [server.body]
    assert "already" in weights("pocketnet", download=True)
    assert server.requests == 1
    (own_weights / "pocketnet.pth").write_bytes(b"cut")
    with pytest.raises(UserError, match="move it away"):
        weights("pocketnet", download=True)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"status": 404}, "could not be downloaded .*404.*--adopt FILE"),
        ({"body": b"half", "missing": 4}, "broke off after 4 of 8 bytes"),
        ({"body": b"<html>Sign in</html>"}, "backbone.pth cannot be read as pocketnet"),
    ],
)
def test_a_failed_download_leaves_nothing(own_weights, server, reply, message):
    for name, value in reply.items():
        setattr(server, name, value)
    with pytest.raises(SystemExit, match=f"^raymorph: http://127.*{message}"):
        main(["weights", "pocketnet", "--download"])
    assert not list(own_weights.iterdir())


def test_adopting_copies_and_never_overwrites(own_weights, fetched):
    main(["weights", "pocketnet", "--adopt", str(fetched[0])])
    assert "pocketnet (face recognition): installed" in weights("pocketnet")
    assert "already" in weights("pocketnet", adopt=fetched[0])
    with pytest.raises(UserError, match="holds other weights"):
        weights("pocketnet", adopt=fetched[1])
    assert [path.read_bytes() for path in own_weights.iterdir()] == [fetched[0].read_bytes()]


@pytest.mark.parametrize("flag", ["download", "adopt"])
def test_the_first_model_may_go_to_an_empty_s3_prefix(s3, server, fetched, monkeypatch, flag):
    monkeypatch.setenv("RAYMORPH_WEIGHTS", str(s3))
    assert "pocketnet (face recognition): not installed" in weights()
    with pytest.raises(UserError, match="holds no files; correct the address"):
        installed_names()
    server.body = fetched[0].read_bytes()
    request = {"download": True} if flag == "download" else {"adopt": fetched[0]}
    assert weights("pocketnet", **request).startswith(f"Put pocketnet in {s3}/pocketnet.pth.")
    assert installed_names() == ["dlib", "pocketnet"]
    assert find_system("pocketnet").file.data == fetched[0].read_bytes()


@pytest.mark.parametrize(
    ("name", "data", "stored"),
    [("x.bin", b"second", "b.onnx"), ("x.pt", b"retrained", "own.pt"), ("a.pt", b"damaged", None)],
)
def test_a_file_is_stored_under_the_name_that_fits_it(own_weights, tmp_path, monkeypatch, name, data, stored):
    hashes = {"a.pt": hashlib.sha256(b"first").hexdigest(), "b.onnx": hashlib.sha256(b"second").hexdigest()}
    toy_weights = Weights(hashes | {"own.pt": None}, "its maker")
    monkeypatch.setitem(DETECTORS, "toy", SimpleNamespace(weights=toy_weights, load_weights=lambda path: None))
    (tmp_path / name).write_bytes(data)
    if stored:
        weights("toy", adopt=tmp_path / name)
    else:
        with pytest.raises(UserError, match="SHA-256 differs"):
            weights("toy", adopt=tmp_path / name)
    assert [path.name for path in own_weights.iterdir()] == ([stored] if stored else [])


def test_what_cannot_be_done_is_explained(own_weights, fetched):
    dlib = BUILT_IN["dlib"].weights.find()
    for name, request, message in [
        (
            "elasticface",
            {"adopt": fetched[0]},
            f"^{fetched[0]} is not elasticface: it looks like pocketnet",
        ),
        ("sface", {"adopt": dlib}, f"^{dlib} is dlib, not sface"),
        ("pocketnet", {"adopt": own_weights}, "is not a file"),
        ("pocketnet", {"download": True}, "no address .* --adopt FILE"),
        ("dlib", {"download": True}, "installed with raymorph"),
        ("arcfase", {}, 'did you mean "arcface"'),
        (None, {"download": True}, "name the model"),
    ]:
        with pytest.raises(UserError, match=message):
            weights(name, **request)
    assert not list(own_weights.iterdir())
