"""Authentication on loopback, and with logins and tokens under TLS."""

import ssl

import pytest
import trustme

from benchmarks.support.servers import fetch_rows
from edge_reid.dashboard import credentials
from edge_reid.dashboard.web import login_rate_limiter, pages
from tests.dashboard.helpers import make_bearer_headers, serve_dashboard, write_matcher_config

LOGIN_FORM = {"name": "ana", "password": "correct horse"}


@pytest.fixture(scope="module")
def tls_client(tmp_path_factory):
    """A client of a dashboard that serves TLS and requires authentication. It has the login of LOGIN_FORM."""
    directory = tmp_path_factory.mktemp("auth")
    authority = trustme.CA()
    ssl_context = ssl.create_default_context()
    authority.configure_trust(ssl_context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "site.pem")
    config_path = write_matcher_config(directory, 'dashboard.login = true\ndashboard.cert_file = "site.pem"')
    with serve_dashboard(config_path, verify=ssl_context) as client:
        with client.context.engine.begin() as connection:
            credentials.add_login(connection, LOGIN_FORM["name"], LOGIN_FORM["password"])
        yield client


@pytest.fixture
def client(tls_client):
    """`tls_client`, logged out."""
    tls_client.cookies.clear()
    return tls_client


def issue_token(context, name, kind):
    with context.engine.begin() as connection:
        token = credentials.add_token(connection, name, kind)
    context.refresh_snapshot()
    return token


def test_loopback_allows_only_direct_requests(tmp_path):
    with serve_dashboard(write_matcher_config(tmp_path)) as client:
        assert client.context.settings.dashboard.host == "127.0.0.1"
        for host in "127.0.0.1:8470", "localhost", "[::1]:80":
            assert client.get("/api/v1/queues", headers={"Host": host}).status_code == 200
        for headers in {"Host": "localhost.example"}, {"X-Forwarded-For": "192.0.2.1"}:
            assert client.get("/api/v1/queues", headers=headers).status_code == 401


def test_every_route_enforces_token_scope(client):
    token = issue_token(client.context, "scraper", "token")
    sign_token = issue_token(client.context, "hall", "sign")
    api_routes = client.get("/openapi.json", headers=make_bearer_headers(token)).json()["paths"]
    page_routes = [route.path for route in pages.router.routes if route.path not in ("/login", "/logout")]
    for route in [*api_routes, *page_routes]:
        path = route.format(queue="border", name="border", camera="door")
        expected_sign_status = 200 if "/sign" in path else 403
        assert client.get(path).status_code == 401, path
        assert client.get(path, headers=make_bearer_headers("er_wrong")).status_code == 401, path
        assert client.get(path, params={"token": token}).status_code == 401, path
        assert client.get(path, params={"token": sign_token}).status_code == expected_sign_status, path
        assert client.get(path, headers=make_bearer_headers(token)).status_code not in (401, 403), path


def test_revoked_token_is_rejected(client):
    token = issue_token(client.context, "scraper", "token")
    with client.context.engine.begin() as connection:
        credentials.revoke_credential(connection, "scraper")
    client.context.refresh_snapshot()
    assert client.get("/metrics", headers=make_bearer_headers(token)).status_code == 401


def test_page_without_session_redirects_to_login(client):
    response = client.get("/cameras", headers={"Accept": "text/html"})
    assert response.headers["location"] == "/login?next=%2Fcameras"


def test_login_wrong_password_returns_401(client):
    assert client.post("/login", data={**LOGIN_FORM, "password": "wrong"}).status_code == 401


def test_login_oversized_form_returns_400(client):
    assert client.post("/login", data={**LOGIN_FORM, "password": "x" * 10_000}).status_code == 400


def test_login_correct_password_opens_secure_session_until_logout(client):
    response = client.post("/login", data={**LOGIN_FORM, "next": "//elsewhere.example"})
    assert response.headers["location"] == "/"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert "Secure" in response.headers["set-cookie"]
    assert client.get("/cameras").status_code == 200

    client.post("/logout")
    session_cookie = response.headers["set-cookie"].split(";")[0]
    assert client.get("/cameras", headers={"Cookie": session_cookie}).status_code == 401


def test_login_over_rate_limit_returns_429(client, monkeypatch):
    monkeypatch.setattr(login_rate_limiter, "MAX_ATTEMPTS_PER_ADDRESS", 1)
    client.post("/login", data={**LOGIN_FORM, "password": "wrong"})
    assert client.post("/login", data=LOGIN_FORM).status_code == 429


def test_credentials_table_contains_no_secret(client):
    tokens = [issue_token(client.context, "scraper", "token"), issue_token(client.context, "hall", "sign")]
    client.post("/login", data=LOGIN_FORM)
    (session_secret,) = client.cookies.values()
    stored_text = str(fetch_rows(client.context.settings.database, "SELECT * FROM credentials"))
    for secret in [*tokens, session_secret, "horse"]:
        assert secret not in stored_text
