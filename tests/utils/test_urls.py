"""Parsing and redacting URLs. No URL here is ever opened."""

from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_reid.errors import EdgeReidError
from edge_reid.utils.urls import inherit_credentials, is_safe_url, parse_url, redact_url, scrub_text

MARKER = "Zq"
# Every fragment of a password contains MARKER, so that a partial leak is detected too.
passwords = st.builds(
    lambda prefix, separators: prefix + "".join(separator + MARKER for separator in separators),
    st.sampled_from(["", "554", "23556"]),
    st.lists(st.text("@:/?#&=%_.;,'\" \n\\[]é", max_size=2), min_size=1, max_size=4),
)
schemes = st.sampled_from(["rtsp", "RTSPS", "http", "https", "mqtt", "postgresql", "postgresql+psycopg"])
hosts = st.sampled_from(["192.0.2.1", "192.0.2.1:554", "camera.invalid", "recorder:8554", "[2001:db8::1]:554"])
templates = st.sampled_from(
    [
        "admin:{password}@{host}",
        "admin:{password}@{host}/stream?channel=1",
        "admin:{password}@{host}/live?key={password}",
        "{host}/user=admin&password={password}&channel=1",
        "{host}/user=admin_password={password}_channel=1",
        "{host}/x?anything={password}",
        "{host}/services/{password}",
    ]
)
secret_urls = st.builds(
    lambda scheme, separator, template, host, password: (
        scheme + separator + template.format(host=host, password=password)
    ),
    schemes,
    st.sampled_from(["://", "://", "://", ":/", ":", "//", ":///", ";//"]),
    templates,
    hosts,
    passwords,
)
property_settings = settings(max_examples=250, derandomize=True, deadline=None, database=None)


@property_settings
@given(secret_urls)
def test_generated_password_is_never_shown_or_sent(url):
    message = f"cannot open {url}: Connection refused"
    outputs = [redact_url(url), scrub_text(message), scrub_text(repr(url)), scrub_text(message, keep_hosts=False)]
    try:
        outputs.append(repr(parse_url(url)) if "password=" not in url else "")
    except EdgeReidError as error:
        outputs.append(str(error))
    assert MARKER not in "".join(outputs)
    assert not is_safe_url(url)
    assert [scrub_text(output) for output in outputs[:4]] == outputs[:4]


@property_settings
@given(hosts, passwords)
def test_parse_url_returns_intended_host_or_raises(host, password):
    try:
        url = parse_url(f"rtsp://admin:{password}@{host}/stream")
    except EdgeReidError:
        url = parse_url(f"rtsp://admin:{quote(password, safe='')}@{host}/stream")
        assert unquote(url.user_info) == f"admin:{password}"
    assert (url.origin, url.target) == (f"rtsp://{host}", "/stream")


@pytest.mark.parametrize(
    "text, expected_origin, expected_user_info",
    [
        ("rtsp://admin:23556#a/b?c@camera.invalid/s", "rtsp://camera.invalid", "admin:23556#a/b?c"),
        ("rtsp://admin:123/a@b/c@192.0.2.1:554/s", "rtsp://192.0.2.1:554", "admin:123/a@b/c"),
        ("rtsp://camera.invalid/s?user=admin&password=p@ssword", "rtsp://camera.invalid", None),
        ("rtsp://192.0.2.1:554/s?password=p@ssword", "rtsp://192.0.2.1:554", None),
    ],
)
def test_parse_url_accepts_unencoded_delimiters(text, expected_origin, expected_user_info):
    url = parse_url(text)
    assert (url.origin, url.user_info) == (expected_origin, expected_user_info)


def test_parse_url_rejects_two_plausible_hosts():
    with pytest.raises(EdgeReidError, match=r"ambiguous.*%40"):
        parse_url("rtsp://admin:a@b.invalid/c@camera.invalid/stream")


@pytest.mark.parametrize(
    "address, expected",
    [
        ("rtsp://admin:p@ss@192.0.2.1:554/stream?key=1", "rtsp://192.0.2.1:554"),
        ("rtsp://camera.invalid/s?password=p@ssword", "rtsp://[redacted]"),
        ("postgresql:/u:S3cret@host", "postgresql://[redacted]"),
        ("admin:S3 cret@192.0.2.1/stream", "[redacted]"),
        ("camera.invalid/user=admin&password=S3cret", "[redacted]"),
        ("192.0.2.1:554/S3cret", "[redacted]"),
        ("clips/door@12:30.mp4", "clips/door@12:30.mp4"),
        ("simulated:exit?seed=2", "simulated:exit?seed=2"),
        ("zed:1234", "zed:1234"),
    ],
)
def test_redact_url_keeps_only_known_safe_parts(address, expected):
    assert redact_url(address) == expected


@pytest.mark.parametrize(
    "target",
    [
        "",
        "/stream",
        "/stream#sha256=" + "0f" * 32,
        "/2?channel=1",
        "/Streaming/Channels/101?transportmode=unicast&profile=Profile_1",
        "/cam/realmonitor?channel=1&subtype=0",
        "/axis-media/media.amp?videocodec=h264&resolution=640x480",
        "/h264Preview_01_main",
        "/unicast/c1/s0/live",
        "/profile2/media.smp",
        "/cgi-bin/mjpg/video.cgi?channel=1",
    ],
)
def test_is_safe_url_accepts_ordinary_stream_paths(target):
    assert is_safe_url(f"rtsp://192.0.2.11:554{target}")


@pytest.mark.parametrize("target", ["/kQ3vX9aB", "/123456", "/admin/1234/stream", "/live?pin=1", "/live#1", "/live\n"])
def test_is_safe_url_rejects_unknown_paths_and_parameters(target):
    assert not is_safe_url(f"rtsp://192.0.2.11{target}")


@pytest.mark.parametrize(
    "text, expected",
    [
        ("lost rtsp://192.0.2.1:554; reconnecting at 12:30", "lost rtsp://192.0.2.1:554; reconnecting at 12:30"),
        ("cannot open rtsp://h/pw=a b: Connection refused", "cannot open rtsp://h: Connection refused"),
        ("/etc/edge-reid/rtsp:/admin:S3cret@h does not exist", "/etc/edge-reid/rtsp://[redacted]"),
        ("/etc/edge-reid/admin:S3cret@h does not exist", "/etc/edge-reid/[redacted]"),
        ("no URL: write to ana@example.org", "no URL: write to ana@example.org"),
    ],
)
def test_scrub_text_keeps_only_known_safe_text(text, expected):
    assert scrub_text(text) == expected


def test_scrub_text_without_hosts_removes_password_in_host_position():
    assert scrub_text("watching rtsp://ssword", keep_hosts=False) == "watching rtsp://[redacted]"


@pytest.mark.parametrize(
    "new_address, expected",
    [
        ("rtsp://CAMERA.invalid:554/2", "rtsp://me:a%23b@CAMERA.invalid:554/2"),
        ("rtsp://other.invalid/2", "rtsp://other.invalid/2"),
        ("rtsp://camera.invalid:8554/2", "rtsp://camera.invalid:8554/2"),
        ("http://camera.invalid:554/2", "http://camera.invalid:554/2"),
        ("zed:", "zed:"),
    ],
)
def test_inherit_credentials_copies_only_to_same_origin(new_address, expected):
    assert inherit_credentials("rtsp://me:a#b@camera.invalid/1", new_address) == expected
