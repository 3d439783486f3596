"""Network cameras on loopback: RTSP and MJPEG servers whose behaviour each test selects."""

import base64
import hashlib
import http.client
import itertools
import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from urllib.request import parse_http_list, parse_keqv_list

import av
import cv2
import numpy as np

WIDTH = 96
HEIGHT = 64
FPS = 50
_RTP_CLOCK_HZ = 90000
_SPS_TYPE = 7
_PPS_TYPE = 8


def encode_frames(frame_count=40, x264_parameters="", width=WIDTH):
    """Return the NAL units of each frame of an H.264 stream. Frame `index` has the grey level 2 * `index`."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width = width
    encoder.height = HEIGHT
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, FPS)
    encoder.framerate = FPS
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "x264-params": x264_parameters or "keyint=10"}
    packets = []
    for index in range(frame_count):
        frame = av.VideoFrame.from_ndarray(np.full((HEIGHT, width, 3), 2 * index % 256, np.uint8), "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return [[unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]] for packet in packets]


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request_line := self.rfile.readline().decode("latin-1"):
                if request_line.startswith("$"):  # the client's RTCP
                    return
                method, uri, _ = request_line.split(" ")
                headers = http.client.parse_headers(self.rfile)
                self.server.requests.append(request_line + str(headers))
                if not self.server.handle_camera_request(self.connection, method, uri, headers):
                    return


class _FakeCamera(socketserver.ThreadingTCPServer):
    """Requires the user admin's `password` if there is one. `authentication` is Basic, or a digest's algorithm."""

    daemon_threads = True

    def __init__(self, password=None, authentication="Basic", redirect_url=None, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.requests = []
        self.password = password
        self.authentication = authentication
        self.redirect_url = redirect_url
        self.stop_requested = threading.Event()

    def get_challenge(self, method, headers):
        """Return the WWW-Authenticate header, or None if the request is authorised."""
        if self.password is None:
            return None
        scheme, _, value = headers.get("Authorization", "").partition(" ")
        if self.authentication == "Basic":
            is_valid = scheme == "Basic" and base64.b64decode(value).decode() == f"admin:{self.password}"
            return None if is_valid else 'WWW-Authenticate: Basic realm="camera"'
        if scheme == "Digest":
            fields = parse_keqv_list(parse_http_list(value))
            parts = [self._compute_hash(f"admin:a, b:{self.password}"), "nonce", fields["nc"], fields["cnonce"], "auth"]
            if fields["response"] == self._compute_hash(
                ":".join([*parts, self._compute_hash(f"{method}:{fields['uri']}")])
            ):
                return None
        return f'WWW-Authenticate: Digest realm="a, b", nonce="nonce", qop="auth", algorithm={self.authentication}'

    def _compute_hash(self, text):
        return hashlib.new(self.authentication.replace("-", "").lower(), text.encode()).hexdigest()


class FakeRtspCamera(_FakeCamera):
    """Plays `frames`, from `encode_frames`. It answers a SETUP for TCP with `tcp_status`."""

    def __init__(self, frames=None, has_sdp_parameters=True, tcp_status=200, redirect_method="DESCRIBE", **settings):
        super().__init__(**settings)
        self.frames = frames or encode_frames()
        self.has_sdp_parameters = has_sdp_parameters
        self.tcp_status = tcp_status
        self.redirect_method = redirect_method
        self.udp_port = None

    def handle_camera_request(self, connection, method, uri, headers):
        status = 200
        lines = [f"CSeq: {headers['CSeq']}"]
        body = ""
        if challenge := self.get_challenge(method, headers):
            status = 401
            lines.append(challenge)
        elif self.redirect_url and method == self.redirect_method:
            status = 302
            lines.append(f"Location: {self.redirect_url}")
        elif method == "DESCRIBE":
            body = self._build_description()
        elif method == "SETUP":
            port_match = re.search(r"client_port=(\d+)", headers["Transport"])
            self.udp_port = int(port_match[1]) if port_match else None
            status = 200 if port_match else self.tcp_status
            lines += ["Session: 1", f"Transport: {headers['Transport']}"]
        connection.sendall(
            "\r\n".join([f"RTSP/1.0 {status} X", *lines, f"Content-Length: {len(body)}", "", body]).encode()
        )
        if method == "PLAY" and status == 200:
            self._send_frames(connection)
            return False
        return True

    def _build_description(self):
        lines = ["v=0", "s=camera", "m=video 0 RTP/AVP 96", "a=rtpmap:96 H264/90000", "a=control:video"]
        if self.has_sdp_parameters:
            units = [
                base64.b64encode(unit).decode() for unit in self.frames[0] if unit[0] & 31 in (_SPS_TYPE, _PPS_TYPE)
            ]
            lines.append(f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={','.join(units)}")
        return "\r\n".join([*lines, ""])

    def _send_frames(self, connection):
        sequence_numbers = itertools.count(1)
        with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
            for index, units in enumerate(self.frames):
                for unit in units:
                    marker = 0x80 if unit is units[-1] else 0
                    timestamp = index * _RTP_CLOCK_HZ // FPS
                    packet = struct.pack(">BBHII", 0x80, 96 | marker, next(sequence_numbers), timestamp, 1) + unit
                    if self.udp_port:
                        udp_socket.sendto(packet, ("127.0.0.1", self.udp_port))
                    else:
                        connection.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                if self.stop_requested.wait(1 / FPS):
                    return


class FakeMjpegCamera(_FakeCamera):
    """Sends `parts`, each after `part_header`. By default they are JPEG images with the grey level 2 * `index`."""

    def __init__(self, parts=None, content_type="multipart/x-mixed-replace; boundary=b", part_header=None, **settings):
        super().__init__(**settings)
        self.parts = parts or [encode_jpeg(2 * index) for index in range(20)]
        self.content_type = content_type
        self.part_header = part_header or "\r\n--b\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n"

    def handle_camera_request(self, connection, method, uri, headers):
        if challenge := self.get_challenge(method, headers):
            connection.sendall(f"HTTP/1.0 401 X\r\n{challenge}\r\n\r\n".encode())
        elif self.redirect_url and uri != self.redirect_url:
            connection.sendall(f"HTTP/1.0 302 X\r\nLocation: {self.redirect_url}\r\n\r\n".encode())
        else:
            connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Type: {self.content_type}\r\n\r\n".encode())
            for part in self.parts:
                connection.sendall(self.part_header.format(len(part)).encode() + part)
                self.stop_requested.wait(1 / FPS)
        return False


def encode_jpeg(grey_level):
    """Return a uniform JPEG image."""
    return cv2.imencode(".jpg", np.full((HEIGHT, WIDTH, 3), grey_level, np.uint8))[1].tobytes()


def read_grey_levels(source, frame_count):
    """Return the mean grey level of each of the next `frame_count` frames."""
    frames = itertools.islice(source.frames(), frame_count)
    return [float(frame.to_rgb(frame.area, (8, 8)).mean()) for frame in frames]


@contextmanager
def run_camera(camera):
    """Serve `camera` until the context exits."""
    threading.Thread(target=camera.serve_forever, args=(0.01,), daemon=True).start()
    with camera:
        try:
            yield camera
        finally:
            camera.stop_requested.set()
            camera.shutdown()
