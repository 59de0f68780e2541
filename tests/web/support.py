"""What the tests of the page and the API share."""

import csv
import html
import json
import re

import numpy as np
import safetensors.numpy
from fastapi.testclient import TestClient

from cbir_node.imaging.volume import Volume
from cbir_node.services.access import accounts, audit
from cbir_node.web.app import create_app

PASSWORD = "a long password"
OPERATOR = audit.Actor("shell test", "")


def audit_rows(node, *columns, **filters):
    text = "".join(audit.export(node, OPERATOR, None, None, **filters))
    return [tuple(row[column] for column in columns) for row in csv.DictReader(text.splitlines())]


def client_of(node, name=None, *, is_administrator=False, address="192.0.2.1"):
    """Talks to the application in this process. With a name, as a new user who has logged in."""
    client = TestClient(create_app(node), client=(address, 50_000), follow_redirects=False)
    if name:
        accounts.add(node, OPERATOR, name, PASSWORD, is_administrator=is_administrator)
        assert log_in(client, name).status_code == 303
        client.headers["X-CSRF-Token"] = csrf_token(client)
    return client


def csrf_token(client):
    return re.search(r'name="csrf-token" content="(.*?)"', client.get("/login").text)[1]


def log_in(client, name, password=PASSWORD, **fields):
    form = {"username": name, "password": password, "csrf_token": csrf_token(client)}
    return client.post("/login", data=form | fields)


def record(client, **parameters):
    (one,) = client.get("/api/studies", params=parameters).raise_for_status().json()
    return one


def text_of(response):
    """What a reader sees of a page."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def listed_keys(response):
    return re.findall(r'id="case-(.*?)"', response.raise_for_status().text)


def unpacked(file):
    """Read a file of voxels as the page does: its scene, and its volumes by name."""
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    scene, arrays = json.loads(header["__metadata__"]["scene"]), safetensors.numpy.load(file)
    described = scene["volumes"].items()
    return scene, {
        name: Volume(arrays[name] * one["scale"], np.array(one["toPatient"])) for name, one in described
    }


def gauge(node, name):
    return float(re.search(f"^cbir_node_{name} (.*)$", client_of(node).get("/metrics").text, re.MULTILINE)[1])
