"""Tests FFmpeg's real RTSP client against fake cameras on loopback."""

import io
import itertools
import re
import ssl
import time
import traceback
from collections import deque
from contextlib import closing

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.support.processes import find_executable
from edge_reid import open_source
from edge_reid.errors import CameraUnavailableError, OpenCancelledError
from edge_reid.sources import decoding_camera, stream_camera
from edge_reid.sources.decoding import decoder, gstreamer
from edge_reid.sources.network.authentication import build_authorization
from edge_reid.sources.network.connection import NETWORK_ERRORS
from edge_reid.sources.network.rtsp_client import read_response
from tests.helpers.fake_cameras import FPS, HEIGHT, WIDTH, FakeRtspCamera, encode_frames, read_grey_levels, run_camera

FIRST_GREY_LEVELS = pytest.approx([0, 2, 4, 6], abs=1.5)


def read_first_grey_levels(url):
    with closing(open_source(url, patience_s=0)) as source:
        return read_grey_levels(source, 4)


def make_late_key_frame_camera(x264_parameters=""):
    """Return a camera with no parameter sets in its SDP, whose key frame comes after FFmpeg has stopped probing."""
    frames = encode_frames(100, f"keyint=70:scenecut=0:{x264_parameters}")
    return FakeRtspCamera(frames[1:], has_sdp_parameters=False)


@pytest.mark.parametrize("authentication", ["Basic", "MD5"])
@pytest.mark.parametrize("password", ["23556#a/b?c", 'p@ss:+ é%"', "literal%41"])
def test_rtsp_camera_with_unencoded_password_connects(authentication, password):
    with run_camera(FakeRtspCamera(password=password, authentication=authentication)) as camera:
        assert read_first_grey_levels(f"rtsp://admin:{password}@{camera.host}/stream") == FIRST_GREY_LEVELS
    assert all(request.split()[1].startswith(f"rtsp://{camera.host}/stream") for request in camera.requests)


def make_tls_camera(certificate_authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate_authority.issue_cert("localhost").configure_cert(context)
    return FakeRtspCamera(password="a", tls_context=context)


def test_rtsps_camera_with_untrusted_certificate_receives_no_request():
    with run_camera(make_tls_camera(trustme.CA())) as camera:
        with pytest.raises(CameraUnavailableError, match=r"certificate is not trusted.*#sha256="):
            open_source(f"rtsps://admin:a@{camera.host}/stream")
        assert not camera.requests


def test_rtsps_camera_verifies_fingerprint_on_the_stream_connection_too(monkeypatch):
    monkeypatch.setattr(stream_camera, "resolve_rtsp_url", lambda url, _: url)  # as if the first had been genuine
    with run_camera(make_tls_camera(trustme.CA())) as camera:
        with pytest.raises(CameraUnavailableError, match="certificate has changed"):
            open_source(f"rtsps://admin:a@{camera.host}/stream#sha256={'0' * 64}")
        assert not camera.requests


def test_rtsps_camera_with_fingerprint_connects_only_if_it_matches():
    with run_camera(make_tls_camera(trustme.CA())) as camera:
        url = f"rtsps://admin:a@{camera.host}/stream"
        with pytest.raises(CameraUnavailableError, match="certificate has changed") as error:
            open_source(f"{url}#sha256={'0' * 64}")
        assert not camera.requests
        assert read_first_grey_levels(url + re.search(r"#sha256=\w+", str(error.value))[0]) == FIRST_GREY_LEVELS


def test_rtsps_camera_with_issuer_in_ssl_cert_file_connects(tmp_path, monkeypatch):
    certificate_authority = trustme.CA()
    certificate_authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with run_camera(make_tls_camera(certificate_authority)) as camera:
        host = camera.host.replace("127.0.0.1", "localhost")
        assert read_first_grey_levels(f"rtsps://admin:a@{host}/stream") == FIRST_GREY_LEVELS


@pytest.mark.parametrize("template", ["admin:S3cret@{}/stream", "{}/user=admin&password=S3cret", "{}/?key=a@S3cret"])
def test_rtsp_camera_with_wrong_password_raises_error_without_secret(template, capfd, caplog):
    with run_camera(FakeRtspCamera(password="other")) as camera:
        url = "rtsp://" + template.format(camera.host)
        with pytest.raises(CameraUnavailableError, match=r"password|Unauthorized") as error:
            open_source(url)
    traceback_lines = traceback.format_exception(error.type, error.value, error.tb)
    assert "S3cret" not in "".join([*traceback_lines, *capfd.readouterr(), caplog.text])
    assert error.value.__context__ is None


@pytest.mark.parametrize("method", ["OPTIONS", "DESCRIBE", "SETUP"])
def test_rtsp_redirect_to_other_origin_does_not_forward_password(method):
    with run_camera(FakeRtspCamera(password="S3cret")) as target:
        recorder = FakeRtspCamera(password="S3cret", redirect_url=f"rtsp://{target.host}/1", redirect_method=method)
        with run_camera(recorder), pytest.raises(CameraUnavailableError, match=f"redirects to rtsp://{target.host}"):
            open_source(f"rtsp://admin:S3cret@{recorder.host}/stream")
    assert target.requests
    assert "Authorization" not in "".join(target.requests)


def test_rtsp_redirect_to_open_stream_is_followed_without_password():
    with run_camera(FakeRtspCamera()) as target:
        recorder = FakeRtspCamera(password="S3cret", redirect_url=f"rtsp://{target.host}/1")
        with run_camera(recorder):
            assert read_first_grey_levels(f"rtsp://admin:S3cret@{recorder.host}/stream") == FIRST_GREY_LEVELS
    assert "Authorization" not in "".join(target.requests)


@pytest.mark.parametrize("tcp_status", [461, 500])
def test_rtsp_camera_that_refuses_tcp_is_read_over_udp(tcp_status):
    with run_camera(FakeRtspCamera(tcp_status=tcp_status, password="a")) as camera:
        assert read_first_grey_levels(f"rtsp://admin:a@{camera.host}/stream") == FIRST_GREY_LEVELS


def test_rtsp_camera_with_late_parameter_sets_waits_for_key_frame():
    camera = make_late_key_frame_camera()
    with run_camera(camera), closing(open_source(f"rtsp://{camera.host}/stream", patience_s=0)) as source:
        assert (source.width, source.height) == (WIDTH, HEIGHT)
        assert source.fps == pytest.approx(FPS, rel=0.1)
        assert read_grey_levels(source, 2) == pytest.approx([140, 142], abs=1.5)


def test_rtsp_camera_with_late_parameter_sets_has_their_pixel_aspect_ratio():
    camera = make_late_key_frame_camera("sar=2/1")
    with run_camera(camera), closing(open_source(f"rtsp://{camera.host}/stream", patience_s=0)) as source:
        assert source.pixel_aspect_ratio == 2


def test_rtsp_camera_with_interlaced_video_shows_one_field():
    camera = FakeRtspCamera(encode_frames(x264_parameters="tff=1"))
    with run_camera(camera), closing(open_source(f"rtsp://{camera.host}/stream", patience_s=0)) as source:
        frame = next(source.frames())
    assert (frame.area.height, frame.parent.area.height) == (HEIGHT, HEIGHT // 2)


def test_rtsp_camera_with_late_parameter_sets_uses_hardware_decoder(monkeypatch):
    find_executable("gst-launch-1.0")
    monkeypatch.setattr(decoder, "find_decoder_elements", lambda codec: "avdec_h264 max-threads=1")
    monkeypatch.setattr(gstreamer, "_STALL_TIMEOUT_S", 60)
    camera = make_late_key_frame_camera()
    with run_camera(camera), closing(open_source(f"rtsp://{camera.host}/stream", patience_s=0)) as source:
        assert source.get_decoder_status() == ("avdec_h264", True, "")


def test_rtsp_camera_without_key_frame_is_unavailable(monkeypatch):
    monkeypatch.setattr(decoding_camera, "_FIRST_FRAME_TIMEOUT_S", 0)
    camera = FakeRtspCamera(encode_frames(20, "keyint=99:scenecut=0")[1:], has_sdp_parameters=False)
    with run_camera(camera), pytest.raises(CameraUnavailableError, match=r"no key frame|without a decodable frame"):
        open_source(f"rtsp://{camera.host}/stream")


def test_rtsp_camera_waiting_for_key_frame_is_cancelled():
    with run_camera(make_late_key_frame_camera()) as camera, pytest.raises(OpenCancelledError):
        open_source(f"rtsp://{camera.host}/stream", should_cancel=lambda: True)


def test_rtsp_camera_with_unusable_size_is_unavailable():
    camera = FakeRtspCamera(encode_frames(width=16))
    with run_camera(camera), pytest.raises(CameraUnavailableError, match="16x64"):
        open_source(f"rtsp://{camera.host}/stream")


def test_rtsp_camera_gives_each_frame_its_packet_arrival_time_despite_decoder_delay(monkeypatch):
    class DelayingDecoder(decoder.SoftwareDecoder):
        def __init__(self, stream, source_name):
            super().__init__(stream)
            self.buffered_frames = deque()

        def decode_packet(self, packet):
            self.buffered_frames.extend(super().decode_packet(packet))
            if len(self.buffered_frames) > 20:
                yield self.buffered_frames.popleft()

    started_at = time.monotonic()
    arrival_times = itertools.count(started_at, 1 / FPS)
    monkeypatch.setattr(stream_camera, "open_decoder", DelayingDecoder)
    monkeypatch.setattr(stream_camera, "_read_backlog", lambda packets, _: [(next(packets), next(arrival_times))])
    monkeypatch.setattr(stream_camera, "_add_arrival_times", lambda packets: zip(packets, arrival_times))
    with run_camera(FakeRtspCamera()) as camera, closing(open_source(f"rtsp://{camera.host}/", patience_s=0)) as source:
        delays_s = [source.started_at + frame.time_s - started_at for frame in itertools.islice(source.frames(), 8)]
    assert delays_s[2:] == pytest.approx([index / FPS for index in range(2, 8)], abs=0.001)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([b"", b"RTSP/1.0 401 X\r\n", b"RTSP/1.0 401 X\r\nWWW-Authenticate: Digest realm="]),
    st.lists(st.sampled_from([b"\r\n", b'"', b"\\", b"Content-Length: ", b", qop=auth", b" "]) | st.binary(max_size=4)),
)
def test_random_response_is_rejected_or_gives_one_line_authorization(prefix, fragments):
    try:
        response = read_response(io.BytesIO(prefix + b"".join(fragments)))
    except NETWORK_ERRORS:
        return
    authorization = build_authorization(response.headers.get_all("WWW-Authenticate", []), b"a:b", "SETUP", "/") or ""
    assert not set(authorization) & set("\r\n")
