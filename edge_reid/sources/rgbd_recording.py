"""Writes and reads RGB-D recordings.

The format is Matroska with H.264 colour, lossless FFV1 depth in millimetres, and the camera geometry in a JSON tag.
"""

from __future__ import annotations

import functools
import threading
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Generator, List, Tuple

import av
import msgspec
import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.sources.base import Source
from edge_reid.sources.depth import CameraGeometry, DepthFrame, DepthMap, Intrinsics, RgbdFrame
from edge_reid.sources.frame import Frame, Region
from edge_reid.sources.video_file import VideoFile
from edge_reid.utils.video_writer import VideoWriter

RGBD_TAG = "EDGE_REID_RGBD"
_FORMAT_VERSION = 1
_TIME_BASE = Fraction(1, 1000)  # Matroska's
_MAX_DEPTH_M = 65  # 16-bit millimetres cannot store more
_CONTAINER_OPTIONS = {"cluster_time_limit": "1000", "flush_packets": "1"}
_COLOUR_ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "17"}
_DEPTH_ENCODER_OPTIONS = {"g": "1"}  # only key frames, so that each frame can be decoded independently


class _Header(msgspec.Struct):
    """The content of RGBD_TAG. The field names are stored keys."""

    format: int
    colour: Intrinsics
    distortion: List[float]
    rotation: Tuple[float, float, float, float, float, float, float, float, float]
    baseline_m: float
    depth: Intrinsics
    simulated: bool


class RgbdWriter:
    """Records the frames of a `source` with depth. Frames that were written stay readable after a power failure."""

    def __init__(self, path: Path, source: Source) -> None:
        if source.geometry is None:
            raise EdgeReidError(
                f"{source.name} has no depth to record: use a ZED, or a stereo pair with its calibration"
            )
        if path.suffix.lower() != ".mkv":
            raise EdgeReidError(f"cannot write {path}: a recording's name must end in .mkv")
        self._path = path
        self._source = source
        self._geometry = source.geometry
        self._video_writer: VideoWriter | None = None  # created at the first frame, which gives the depth map's size

    def write(self, frame: Frame) -> None:
        """Append the colour and the depth of `frame`."""
        assert isinstance(frame, DepthFrame)
        depth_map = frame.get_full_depth()
        if self._video_writer is None:
            self._video_writer = self._create_video_writer(depth_map)
        depth_m = depth_map.depth_m
        depth_mm = np.rint(depth_m * 1000 * (depth_m < _MAX_DEPTH_M)).astype("<u2")
        size = self._video_writer.size
        image = frame.to_rgb(Region(0, 0, *size), size)
        self._depth_encoder.write(depth_mm, frame.time_s)
        self._video_writer.write(image, frame.time_s)

    def close(self) -> None:
        """Finish the file, if any frame was written."""
        if self._video_writer is not None:
            self._video_writer.close()

    def _create_video_writer(self, depth_map: DepthMap) -> VideoWriter:
        geometry = self._geometry
        writer = VideoWriter(
            self._path,
            self._source.fps,
            _COLOUR_ENCODER_OPTIONS,
            size=geometry.size,
            time_base=_TIME_BASE,
            container_options=_CONTAINER_OPTIONS,
        )
        rotation: tuple[Any, ...] = tuple(geometry.rotation.ravel().tolist())
        header = _Header(
            format=_FORMAT_VERSION,
            colour=geometry.intrinsics,
            distortion=geometry.distortion.tolist(),
            rotation=rotation,
            baseline_m=geometry.baseline_m,
            depth=depth_map.intrinsics,
            simulated=self._source.simulated,
        )
        writer.set_tag(RGBD_TAG, msgspec.json.encode(header, enc_hook=lambda scalar: scalar.tolist()).decode())
        depth_height, depth_width = depth_map.depth_m.shape
        self._depth_encoder = writer.add_stream("ffv1", _DEPTH_ENCODER_OPTIONS, (depth_width, depth_height), "gray16le")
        return writer


class RgbdRecording(Source):
    """Replays a `video` that RgbdWriter recorded."""

    def __init__(self, video: VideoFile) -> None:
        self._video = video
        self.name = video.name
        self.fps = video.fps
        self.frame_count = video.frame_count
        self._set_size(video.width, video.height)
        try:
            header = self._parse_header(video.tags[RGBD_TAG])
            depth_stream = video.streams[1]
        except (msgspec.DecodeError, LookupError, TypeError):
            raise EdgeReidError(
                f"{self.name} is tagged as RGB-D, but its depth stream or its camera geometry is missing"
            ) from None
        self.geometry = CameraGeometry(
            intrinsics=header.colour,
            size=(self.width, self.height),
            baseline_m=header.baseline_m,
            distortion=np.array(header.distortion),
            rotation=np.reshape(header.rotation, (3, 3)),
        )
        self.simulated = header.simulated
        self._depth_intrinsics = header.depth
        self._depth_decoder = _create_independent_decoder(depth_stream)
        self._depth_decoder_lock = threading.Lock()

    def frames(self) -> Generator[Frame, None, None]:
        for colour_frame, depth_packet in self._video.iter_frames_with_secondary_packets():
            yield RgbdFrame(colour_frame, functools.partial(self._decode_depth, depth_packet))

    def stop(self) -> None:
        super().stop()
        self._video.stop()

    def close(self) -> None:
        self._video.close()

    def _parse_header(self, text: str) -> _Header:
        format_version = msgspec.json.decode(text)["format"]
        if format_version > _FORMAT_VERSION:
            raise EdgeReidError(
                f"a newer edge-reid recorded {self.name} in format {format_version}, "
                f"but this release reads format {_FORMAT_VERSION}: upgrade edge-reid"
            )
        return msgspec.json.decode(text, type=_Header)

    def _decode_depth(self, packet: av.Packet[Any] | None) -> DepthMap:
        """Decode depth on demand: it takes most of the decoding time, and few frames need it.

        A missing or corrupt packet gives a depth map of zeros.
        """
        decoder = self._depth_decoder
        depth_m = np.zeros((decoder.height, decoder.width), np.float32)
        if packet:
            with self._depth_decoder_lock, suppress(av.FFmpegError):
                for video_frame in decoder.decode(av.Packet(bytes(packet))):
                    depth_m = video_frame.to_ndarray() * np.float32(0.001)
        return DepthMap(depth_m, self._depth_intrinsics)


def _create_independent_decoder(stream: Any) -> Any:
    """Return a decoder for `stream` that remains usable after its file is closed."""
    stream_codec = stream.codec_context
    decoder: Any = av.CodecContext.create(stream_codec.name, "r")
    decoder.width = stream_codec.width
    decoder.height = stream_codec.height
    if stream_codec.extradata:
        decoder.extradata = stream_codec.extradata
    return decoder
