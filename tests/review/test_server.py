import io
import socket

import numpy as np
import pytest
from PIL import Image

from ccm_gpu import Review
from ccm_gpu.review.audit import key_of
from ccm_gpu.review.server import create_app


@pytest.fixture
def client(audits):
    """Flask's test client, which opens no socket."""
    return create_app(Review(audits.messy(pictures=True)), "secret").test_client()


def test_every_route_demands_the_token_a_loopback_host_and_its_own_origin(client, audits):
    key = key_of(audits.path(0))
    places = {"<key>": key, "<action>": "exclude", "<path:filename>": "page.js"}
    for rule in client.application.url_map.iter_rules():
        url = "/".join(places.get(part, part) for part in rule.rule.split("/"))

        def status(token="secret", url=url, method="POST" if "POST" in rule.methods else "GET", **headers):
            body = {"chosen": [key], "view": "queue"}
            return client.open(
                url, method=method, query_string={"token": token}, headers=headers, json=body
            ).status_code

        steps = Review(audits.run).state().steps
        refused = [status(token) for token in ("", "secre", "sécret")]
        refused += [status(Host=host) for host in ("site.example", "localhost.site.example:80", "127.0.0.1.example")]
        refused += [status(Origin=origin) for origin in ("http://site.example", "http://localhost:81", "null")]
        assert set(refused) == {403} and Review(audits.run).state().steps == steps, url
        assert status(Host="localhost:9000", Origin="http://localhost:9000") == 200, url  # as through a tunnel


def test_only_the_audits_images_are_served(client, audits):
    (audits.folder / "images/notes.txt").write_text("private")
    Image.new("L", (9, 9)).save(audits.folder / "images/other.png")
    keys = [key_of(str(audits.folder / "images" / name)) for name in ("notes.txt", "other.png")]
    urls = [f"/images/{key}/{part}" for key in (*keys, "0", "..%2Fother.png") for part in ("thumbnail", "pixels")]
    urls += ["/static/../log.py", "/static/..%2Flog.py", "/archive.npz", audits.path(0)]
    assert {client.get(f"{url}?token=secret").status_code for url in urls} == {404}


def test_pictures_keep_their_depth_and_stay_out_of_the_browsers_cache(client, audits):
    url = f"/images/{key_of(audits.path(0))}/%s?token=secret"
    pixels, thumbnail = np.frombuffer(client.get(url % "pixels").data, "<u2"), client.get(url % "thumbnail")
    assert pixels[:2].tolist() == [64, 48] and len(set(pixels[2:66])) == 64 and len(pixels) == 2 + 64 * 48
    assert np.ptp(Image.open(io.BytesIO(thumbnail.data))) > 240 and thumbnail.headers["Cache-Control"] == "no-store"
    (audits.folder / "images/000/IM1").unlink()
    assert "no such file" in client.get(url % "thumbnail").text


@pytest.mark.parametrize(
    "action, body",
    [
        ("answer", []),
        ("answer", {"labels": ["x"]}),
        ("answer", {"labels": {"0": "x"}}),
        ("answer", {"target": "view"}),
        ("exclude", {"chosen": [[]]}),
        ("merge", {"labels": ["hand"]}),
        ("undo", {"number": "1"}),
        ("delete", {}),
    ],
)
def test_a_malformed_step_is_refused(client, audits, action, body):
    assert client.post(f"/steps/{action}?token=secret", json=body).status_code in (400, 404)
    assert not Review(audits.run).state().steps


def test_the_command_names_what_is_wrong(run_cli, audits):
    assert "name the RUN of an audit" in run_cli("review", audits.folder)[2]
    assert "must be from 1 to 65535" in run_cli("review", audits.messy(pictures=True), "--port", 70000)[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use; choose another" in run_cli("review", audits.run, "--port", taken.getsockname()[1])[2]
