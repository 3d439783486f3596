"""Tests MJPEG over HTTP and HTTPS against fake cameras on loopback."""

import re
import ssl
from contextlib import closing

import pytest
import trustme

from edge_reid import open_source
from edge_reid.errors import CameraUnavailableError
from edge_reid.sources import mjpeg_camera
from tests.helpers.fake_cameras import HEIGHT, WIDTH, FakeMjpegCamera, encode_jpeg, read_grey_levels, run_camera

FIRST_GREY_LEVELS = pytest.approx([0, 2, 4, 6], abs=1)


def read_first_grey_levels(url):
    with closing(open_source(url, patience_s=0)) as source:
        assert (source.width, source.height) == (WIDTH, HEIGHT)
        return read_grey_levels(source, 4)


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def tls_camera(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with run_camera(FakeMjpegCamera(password="S3cret", tls_context=context)) as camera:
        yield camera


@pytest.mark.parametrize("part_header", [None, "other\n\n", "--b\r\nContent-Length: 5\r\n\r\n"])
def test_mjpeg_camera_reads_frames_whatever_the_part_headers(part_header):
    with run_camera(FakeMjpegCamera(part_header=part_header)) as camera:
        assert read_first_grey_levels(f"http://{camera.host}") == FIRST_GREY_LEVELS


def test_mjpeg_camera_skips_damaged_image():
    parts = [encode_jpeg(2 * index) for index in range(20)]
    parts.insert(2, b"\xff\xd8\xff\xdb\x00\x04damaged\xff\xd9")
    with run_camera(FakeMjpegCamera(parts)) as camera:
        assert read_first_grey_levels(f"http://{camera.host}/video") == FIRST_GREY_LEVELS


@pytest.mark.parametrize("authentication", ["Basic", "MD5", "SHA-256"])
@pytest.mark.parametrize("password", ["80#a/b?c@ é", "literal%41"])
def test_mjpeg_camera_with_unencoded_password_authenticates(authentication, password):
    with run_camera(FakeMjpegCamera(password=password, authentication=authentication)) as camera:
        assert read_first_grey_levels(f"http://admin:{password}@{camera.host}/video?a=1") == FIRST_GREY_LEVELS


def test_mjpeg_camera_with_wrong_password_raises_error_without_secret():
    with run_camera(FakeMjpegCamera(password="other")) as camera, pytest.raises(CameraUnavailableError) as error:
        open_source(f"http://admin:S3cret@{camera.host}/video?key=S3cret")
    assert str(error.value) == f"cannot open camera http://{camera.host}: it rejected the user name or password"


def test_http_redirect_within_origin_keeps_password():
    with run_camera(FakeMjpegCamera(password="S3cret", redirect_url="/video")) as camera:
        assert read_first_grey_levels(f"http://admin:S3cret@{camera.host}/") == FIRST_GREY_LEVELS


def test_http_redirect_to_other_origin_does_not_forward_password():
    with run_camera(FakeMjpegCamera(password="S3cret")) as target:
        recorder = FakeMjpegCamera(password="S3cret", redirect_url=f"http://{target.host}/video")
        with run_camera(recorder), pytest.raises(CameraUnavailableError, match=f"redirects to http://{target.host}"):
            open_source(f"http://admin:S3cret@{recorder.host}/video")
    assert len(target.requests) == 1
    assert "Authorization" not in target.requests[0]


def test_http_redirect_to_file_is_refused(tmp_path):
    camera = FakeMjpegCamera(redirect_url=(tmp_path / "video.mjpeg").as_uri())
    with run_camera(camera), pytest.raises(CameraUnavailableError, match="redirects to an invalid URL"):
        open_source(f"http://{camera.host}/video")


@pytest.mark.parametrize("content_type", ["application/vnd.apple.mpegurl", "multipart/x-mixed-replace"])
def test_playlist_does_not_open_other_url(content_type):
    with run_camera(FakeMjpegCamera()) as target:
        playlist = f"#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{target.host}/1.ts\n#EXT-X-ENDLIST\n"
        camera = FakeMjpegCamera([playlist.encode()], content_type, part_header="#EXTM3U\n")
        with run_camera(camera), pytest.raises(CameraUnavailableError, match=r"playlist|without a decodable frame"):
            open_source(f"http://{camera.host}/video.m3u8")
    assert not target.requests


def test_mjpeg_camera_without_images_stops_at_size_limit(monkeypatch):
    monkeypatch.setattr(mjpeg_camera, "_MAX_IMAGE_BYTES", 1000)
    camera = FakeMjpegCamera([bytes(2000)])
    with run_camera(camera), pytest.raises(CameraUnavailableError, match="without a JPEG image"):
        open_source(f"http://{camera.host}/video")


def test_https_camera_with_trusted_issuer_connects(tls_camera, authority, monkeypatch):
    with authority.cert_pem.tempfile() as path:
        monkeypatch.setenv("SSL_CERT_FILE", path)
        assert read_first_grey_levels(f"https://admin:S3cret@{tls_camera.host}/video") == FIRST_GREY_LEVELS


def test_https_camera_with_untrusted_certificate_connects_with_reported_fingerprint(tls_camera):
    url = f"https://admin:S3cret@{tls_camera.host}/video"
    with pytest.raises(CameraUnavailableError, match="certificate is not trusted") as error:
        open_source(url)
    assert not tls_camera.requests
    assert read_first_grey_levels(url + re.search(r"#sha256=\w+", str(error.value))[0]) == FIRST_GREY_LEVELS


def test_https_camera_with_wrong_fingerprint_receives_no_request(tls_camera):
    with pytest.raises(CameraUnavailableError, match="certificate has changed"):
        open_source(f"https://admin:S3cret@{tls_camera.host}/video#sha256={'0' * 64}")
    assert not tls_camera.requests
