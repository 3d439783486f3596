"""Runs a board's hardware video decoder through the system's GStreamer, the interface that the vendors support.

GStreamer runs in a child process, because these drivers can hang. Packets and decoded frames pass through pipes as
Matroska, which carries their timestamps.
"""

from __future__ import annotations

import itertools
import os
import platform
import queue
import subprocess
import threading
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any

import av

from edge_reid.engines.cache import get_cache_directory
from edge_reid.engines.platforms import detect_platforms
from edge_reid.utils.system import read_system_file

_STALL_TIMEOUT_S = 5.0
_SCAN_TIMEOUT_S = 20.0
_ERROR_TIMEOUT_S = 0.5
_MAX_ERROR_BYTES = 200
_CONTAINER_ELEMENT_NAMES = ("matroskademux",)  # its plugin also has the muxer
_RASPBERRY_PI_5_SOC = "brcm,bcm2712"  # it shares the Pi 4's profile, but has no H.264 decoder
_MAX_QUEUED_FRAMES = 2
_TIME_BASE = Fraction(1, 1000)


class DecoderError(Exception):
    """The hardware decoder cannot continue."""


def find_decoder_elements(codec: str) -> str:
    """Return the GStreamer elements that decode `codec` on this board, or "" if the board has no such decoder.

    Raise DecoderError if it has one, but GStreamer or an element is missing.
    """
    elements = next((profile.decoders[codec] for profile in detect_platforms() if codec in profile.decoders), "")
    if not elements or _RASPBERRY_PI_5_SOC in read_system_file("proc/device-tree/compatible"):
        return ""
    for name in (*_list_element_names(elements), *_CONTAINER_ELEMENT_NAMES):
        # Up to GStreamer 1.22, --exists also requires GStreamer's own version by default. NVIDIA's plugins are older.
        command = ["gst-inspect-1.0", "--exists", "--atleast-version=1.0", name]
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=_SCAN_TIMEOUT_S, env=_get_environment())
        except subprocess.CalledProcessError:
            raise DecoderError(f"GStreamer's element {name} is not installed") from None
        except subprocess.TimeoutExpired:
            raise DecoderError(f"GStreamer did not list its plugins within {_SCAN_TIMEOUT_S:g} s") from None
        except OSError:
            raise DecoderError("GStreamer's tools (gstreamer1.0-tools) are not installed") from None
    return elements


def get_decoder_name(elements: str) -> str:
    """Return the name of the element that decodes, among the parsers and converters in `elements`."""
    return next((name for name in _list_element_names(elements) if "dec" in name), elements)


class GStreamerDecoder:
    """Decodes the packets of `stream` with `elements`, starting at `key_packet`, whose frame is of `size`.

    Frames' `pts` are in milliseconds.
    """

    def __init__(self, stream: Any, elements: str, key_packet: av.Packet[Any], size: tuple[int, int]) -> None:
        child_input_fd, self._packet_fd = os.pipe()
        self._frame_fd, child_output_fd = os.pipe()
        with ExitStack() as close_on_error:
            for fd in self._packet_fd, self._frame_fd, child_input_fd, child_output_fd:
                close_on_error.callback(os.close, fd)
            options = {"cluster_time_limit": "0", "flush_packets": "1"}
            self._container: Any = av.open(f"pipe:{self._packet_fd}", "w", format="matroska", options=options)
            # PyAV 12 has no add_stream_from_template.
            add_stream: Any = getattr(self._container, "add_stream_from_template", self._container.add_stream)
            self._stream = add_stream(template=stream)
            if not stream.codec_context.extradata:  # the parameter sets arrived only with the key frame
                self._stream.codec_context.width, self._stream.codec_context.height = size
                self._stream.codec_context.extradata = bytes(key_packet)
            self._process = _start_gstreamer(elements, child_input_fd, child_output_fd)
            close_on_error.pop_all()
        os.close(child_input_fd)
        os.close(child_output_fd)
        self._packet_queue: queue.SimpleQueue[av.Packet[Any] | None] = queue.SimpleQueue()
        self._frame_queue: queue.Queue[av.VideoFrame | None] = queue.Queue(_MAX_QUEUED_FRAMES)
        self._dts_counter = itertools.count()
        self._is_closed = False
        self._error_message = ""
        self._error_read = threading.Event()
        for target in self._write_packets, self._read_frames, self._read_errors:
            threading.Thread(target=target, name="decoder", daemon=True).start()

    def send_packet(self, packet: av.Packet[Any], time_ms: int) -> None:
        """Queue `packet` for decoding. `time_ms` must start at 1000 or more, which leaves room for reordering."""
        packet_copy: Any = av.Packet(bytes(packet))  # muxing modifies a packet
        packet_copy.pts = time_ms
        packet_copy.dts = next(self._dts_counter)
        packet_copy.time_base = _TIME_BASE
        packet_copy.is_keyframe = packet.is_keyframe
        self._packet_queue.put(packet_copy)

    def send_end_of_stream(self) -> None:
        """Signal that no more packets will be sent."""
        self._packet_queue.put(None)

    def receive_frame(self, block: bool) -> av.VideoFrame | None:
        """Return the next frame, or None if none is ready and `block` is false. Raise DecoderError on failure."""
        try:
            video_frame = self._frame_queue.get(block, _STALL_TIMEOUT_S)
        except queue.Empty:
            if block:
                raise DecoderError(self._error_message or f"no frame was decoded for {_STALL_TIMEOUT_S:g} s") from None
            return None
        if video_frame is None:
            self._error_read.wait(_ERROR_TIMEOUT_S)
            raise DecoderError(self._error_message or "GStreamer's output ended")
        return video_frame

    def close(self) -> None:
        """Kill the child process, which also ends the threads."""
        self._is_closed = True
        self._process.kill()
        self.send_end_of_stream()
        with suppress(subprocess.TimeoutExpired):  # the process may be stuck in the driver
            self._process.wait(1)

    def _write_packets(self) -> None:
        with suppress(av.FFmpegError, OSError, ValueError), self._container:
            for packet in iter(self._packet_queue.get, None):
                packet.stream = self._stream  # only in this thread, which closes the container if GStreamer exits
                self._container.mux(packet)
        os.close(self._packet_fd)

    def _read_frames(self) -> None:
        url = f"pipe:{self._frame_fd}"
        options = {"probesize": "32", "fpsprobesize": "0"}
        with suppress(av.FFmpegError, OSError), av.open(url, "r", "matroska", options) as container:
            for video_frame in container.decode(video=0):
                self._enqueue_frame(video_frame)
        os.close(self._frame_fd)
        self._enqueue_frame(None)

    def _read_errors(self) -> None:
        """Keep GStreamer's first error. It cannot contain a secret, because the child process never sees the URL."""
        assert self._process.stderr is not None
        with self._process.stderr as stderr:
            for line in stderr:
                text = line[-_MAX_ERROR_BYTES:].decode(errors="replace").strip()
                if not self._error_message and line.startswith((b"ERROR", b"WARNING: erroneous")):
                    self._error_message = f"GStreamer reports {text}"
                elif text.startswith("streaming stopped") and not self._error_read.is_set():  # it names the reason
                    self._error_message += f" ({text})"
                    self._error_read.set()
        self._error_read.set()

    def _enqueue_frame(self, video_frame: av.VideoFrame | None) -> None:
        while not self._is_closed:
            with suppress(queue.Full):
                self._frame_queue.put(video_frame, timeout=0.2)
                return


def _list_element_names(elements: str) -> list[str]:
    return [element.split()[0] for element in elements.split("!")]


def _get_environment() -> dict[str, str]:
    """Keep GStreamer's plugin registry in edge-reid's cache: a service cannot write its default directory."""
    registry_path = get_cache_directory("gstreamer") / f"registry.{platform.machine()}.bin"
    return {"GST_REGISTRY": str(registry_path), **os.environ, "LC_ALL": "C"}  # errors are recognised in English


def _start_gstreamer(elements: str, input_fd: int, output_fd: int) -> subprocess.Popen[bytes]:
    # The output has its own file descriptor, because NVIDIA's libraries print to stdout.
    pipeline = (
        f"fdsrc fd=0 ! matroskademux ! {elements} ! queue max-size-buffers=2 ! video/x-raw,format=I420 ! "
        f"matroskamux streamable=true ! fdsink fd={output_fd} sync=false"
    )
    return subprocess.Popen(
        ["gst-launch-1.0", "-q", "--no-fault", *pipeline.split()],
        stdin=input_fd,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=_get_environment(),
        pass_fds=[output_fd],
        start_new_session=True,  # only the parent receives Ctrl-C; the child exits when its input ends
    )
