import re
import subprocess
import threading

import pytest

from cbir_node.errors import Refused
from cbir_node.services.access import accounts
from cbir_node.settings import require_private_web
from cbir_node.web import api, login, pages
from cbir_node.web.server import serve_web
from cbir_node.web.static_files import STATIC_ADDRESS
from testkit.programs import PATIENCE_S, free_port, postgresql
from testkit.sites import COMMAND
from testkit.studies import block
from tests.web.support import OPERATOR, PASSWORD, audit_rows, client_of, csrf_token, log_in, record

OPEN = {("GET", "/login"), ("POST", "/login"), ("GET", "/health"), ("HEAD", "/health")}
OPEN |= {("GET", "/ready"), ("GET", "/metrics")}
FOR_ADMINISTRATORS = {
    ("GET", "/api/conflicts"),
    ("POST", "/api/conflicts/{conflict_id}"),
    ("GET", "/admin"),
    ("GET", "/api/audit"),
    ("POST", "/api/kept-reports"),
    ("DELETE", "/api/unplaced/{unplaced_id}"),
    ("POST", "/api/studies/{log_id}/retry"),
}


def routes_of(app):
    """Every route of the application itself, however it was added."""
    found, pending = set(), list(app.routes)
    while pending:
        route = pending.pop()
        if included := getattr(route, "original_router", None):
            pending += included.routes
        elif getattr(route, "path", None) != STATIC_ADDRESS:
            found |= {(method, route.path) for method in route.methods}
    assert len(found) >= sum(len(module.router.routes) for module in (api, login, pages))
    return found


def walk(client, node):
    """Each guarded route's answer, asked about a nodule study that exists."""
    study = record(client_of(node, f"guide{len(accounts.accounts(node))}"), accession="ACC00002")
    values = {
        "log_id": study["log_id"],
        "key": study["retrieval"][0]["key"],
        "match_key": study["similar"][0]["key"],
    }
    return {
        (method, path): client.request(
            method,
            re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], 0)), path),
            params={"accession": "ACC00002"},
        )
        for method, path in sorted(routes_of(client.app) - OPEN, key=lambda route: route[1] == "/logout")
    }


@pytest.mark.parametrize("headers", [{"Authorization": "Bearer cbir_wrong"}, {"X-Remote-User": "guide0"}])
def test_no_route_answers_without_a_login(stocked, headers):
    client = client_of(stocked.node, address="127.0.0.1")
    client.headers.update(headers)
    for (method, path), answer in walk(client, stocked.node).items():
        if path.startswith(("/api/", "/session")) or method != "GET":
            assert (answer.status_code, set(answer.json())) == (401, {"detail"}), path
        else:
            assert (answer.status_code, answer.content) == (303, b""), path
            assert answer.headers["Location"].startswith("/login?next=")
    assert client.get("/health").json() == {"status": "ok"}
    assert "immutable" in client.get(f"{STATIC_ADDRESS}/style.css").headers["Cache-Control"]
    assert client.get(f"{STATIC_ADDRESS}/missing.css").headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("is_administrator", [False, True])
def test_only_an_administrator_does_an_administrators_work(stocked, is_administrator):
    answers = walk(client_of(stocked.node, "someone", is_administrator=is_administrator), stocked.node)
    refused = {route for route, answer in answers.items() if answer.status_code in (401, 403)}
    assert refused == (set() if is_administrator else FOR_ADMINISTRATORS)
    for (method, path), answer in answers.items():
        assert answer.headers["Cache-Control"] == "no-store"
        assert method != "GET" or (method, path) in refused or answer.status_code == 200, path


def test_every_change_needs_the_csrf_token(stocked):
    client = client_of(stocked.node, "someone", is_administrator=True)
    client.headers["X-CSRF-Token"] = csrf_token(client_of(stocked.node))
    answers = walk(client, stocked.node)
    assert {answer.status_code for (method, _), answer in answers.items() if method != "GET"} == {403}
    assert log_in(client_of(stocked.node), "someone", csrf_token="stale").status_code == 403


def test_a_session_ends_when_idle_when_old_and_at_logout(bench):
    client = client_of(bench.node, "ana")

    def is_in(after_minutes, **headers):
        bench.time += 60 * after_minutes
        return client.get("/", headers=headers).status_code == 200

    assert is_in(59)
    assert is_in(59, **{"X-Refresh": "1"})
    assert not is_in(2)
    log_in(client, "ana")
    assert [is_in(50) for _ in range(15)] == [True] * 14 + [False]
    log_in(client, "ana")
    client.headers["X-CSRF-Token"], stolen = csrf_token(client), dict(client.cookies)
    assert client.post("/logout").status_code == 204
    client.cookies = stolen
    assert not is_in(0)


@pytest.mark.parametrize(
    "change", [accounts.remove, accounts.revoke, lambda *who: accounts.set_password(*who, "another password")]
)
def test_a_change_to_the_user_ends_their_session(bench, change):
    client = client_of(bench.node, "ana")
    change(bench.node, OPERATOR, "Ana")
    assert client.get("/api/studies").status_code == 401


def test_repeated_failures_are_slowed(bench):
    client_of(bench.node, "ana")
    client = client_of(bench.node)
    assert [log_in(client, "ana", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert log_in(client, " ANA").headers["Retry-After"] == "5"
    bench.time += 5
    assert log_in(client, "ana", "wrong").status_code == 401
    assert log_in(client, "ana").headers["Retry-After"] == "10"
    bench.time += 10
    assert log_in(client, "ana").status_code == 303
    assert [log_in(client, f"secret{number}", "wrong").status_code for number in range(32)][-3:] == [
        401,
        429,
        429,
    ]
    assert {user for (user,) in audit_rows(bench.node, "user")} == {"shell test", "ana", "(unknown)"}


@pytest.mark.parametrize(
    "target", ["//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example", "/\t/x"]
)
def test_the_login_leads_to_no_other_site(bench, target):
    assert log_in(client_of(bench.node, "ana"), "ana", next=target).headers["Location"] == "/"


def test_a_user_without_a_password_cannot_log_in_and_a_token_expires(bench):
    accounts.add(bench.node, OPERATOR, "ris", None)
    client = client_of(bench.node)
    assert log_in(client, "ris", "").status_code == 401
    token = accounts.new_token(bench.node, OPERATOR, "ris", days=2)
    client.headers["Authorization"] = f"Bearer {token}"
    bench.time += 86_400
    assert client.get("/api/studies").json() == []
    assert client.put("/api/cases/NONE/label", json={"label": None}).status_code == 404  # and no CSRF token
    assert not any(
        token.encode() in path.read_bytes() for path in bench.node.settings.data_dir.glob("catalog*")
    )
    bench.time += 86_400
    assert client.get("/api/studies").status_code == 401


def test_only_the_trusted_proxy_may_name_the_user(bench):
    bench.configure(web__trusted_proxies=["192.0.2.0/30"], web__proxy_user_header="X-Remote-User")
    accounts.add(bench.node, OPERATOR, "ana", None, is_administrator=True)

    def ask(address, name, path="/api/audit"):
        headers = {
            "X-Remote-User": name,
            "X-Forwarded-For": "1.1.1.1, 198.51.100.7",
            "X-Forwarded-Proto": "https",
        }
        return client_of(bench.node, address=address).get(path, headers=headers)

    assert [
        ask(*who).status_code for who in (("192.0.2.1", "Ana"), ("192.0.2.9", "ana"), ("192.0.2.1", "bo"))
    ] == [200, 401, 403]
    assert ("ana", "198.51.100.7") in audit_rows(bench.node, "user", "address")
    assert re.search("httponly; samesite=lax; secure", ask("192.0.2.1", "ana", "/").headers["Set-Cookie"])
    bench.configure(web__proxy_admits_anyone=True)
    assert [ask("192.0.2.1", "bo", path).status_code for path in ("/", "/admin")] == [200, 403]
    with pytest.raises(Refused, match="needs trusted_proxies"):
        bench.configure(web__trusted_proxies=None)


def test_health_says_when_the_database_is_away(bench):
    bench.configure(database__url=f"postgresql+psycopg://cbir@127.0.0.1:{free_port()}/cbir")
    answer = client_of(bench.node).get("/health")
    assert (answer.status_code, answer.json()) == (503, {"status": "unavailable"})


def test_logins_lists_and_the_audit_trail_on_postgresql(bench):
    with postgresql() as url:
        bench.configure(database__url=url)
        client = client_of(bench.node, "ana", is_administrator=True)
        bench.receive(block("CT"))
        assert log_in(client_of(bench.node), "a\0").status_code == 401
        for address in ("/?state=receiving", "/lookup?q=acc00001", "/api/studies", "/api/audit"):
            assert "SYN00001" in client.get(address).raise_for_status().text
        assert client.get("/admin").status_code == 200
        bench.node.database.close()


def test_a_large_body_is_refused(bench):
    assert client_of(bench.node).post("/login", data={"username": "x" * 100_000}).status_code == 413


def test_an_unforeseen_error_logs_no_message(bench, monkeypatch, caplog):
    client = client_of(bench.node, "ana")
    monkeypatch.setattr(pages, "state_counts", lambda _: int(f"Doe^{'Jane'}"))
    assert client.get("/").status_code == 500
    assert "ValueError" in caplog.text
    assert "Doe^Jane" not in caplog.text


def test_the_users_command(site):
    def users(*arguments, password=""):
        command = [COMMAND, "--config", site.config, "users", *arguments]
        return subprocess.run(command, input=password, capture_output=True, text=True, timeout=PATIENCE_S)

    client = client_of(site.node)
    assert "There is no user yet" in client.get("/login").text
    assert "at least 10 characters" in users("add", "ana", password="short\n").stderr
    assert users("add", "Ana", "--admin", password=f"{PASSWORD}\n").returncode == 0
    assert log_in(client, "ana").status_code == 303
    assert re.search(r"ana +administrator +yes", users("list").stdout)
    assert '"added an administrator","ana"' in site.cli("audit", "--since", "2020-01-01").stdout


@pytest.mark.parametrize("form", ["198.51.100.7:{}", "[2001:db8::7]:{}", "::ffff:198.51.100.7:{}"])
def test_the_login_throttle_holds_behind_a_proxy_that_adds_the_clients_port(bench, form):
    bench.configure(web__trusted_proxies=["192.0.2.1"])
    client = client_of(bench.node, address="192.0.2.1")

    def guess(number, forwarded):
        client.headers["X-Forwarded-For"] = forwarded
        return log_in(client, f"name{number}", "wrong").status_code

    assert 429 in (guess(number, form.format(40_000 + number)) for number in range(100))
    assert guess(100, "198.51.100.8:40000") != 429


def test_off_loopback_the_page_starts_only_with_a_certificate_or_a_proxy(site):
    site.configure(web__host="0.0.0.0")
    assert "web.certificate" in site.cli("serve", status=1).stderr
    with pytest.raises(Refused, match=r"web\.trusted_proxies"):
        serve_web(site.node, threading.Event())
    site.configure(web__trusted_proxies=["192.0.2.1"])
    require_private_web(site.node.settings.web)
