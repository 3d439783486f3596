"""Describes the video decoder that a source uses."""

from __future__ import annotations

from typing import NamedTuple


class DecoderStatus(NamedTuple):
    """`fallback_reason` says why the board's hardware decoder is not in use. It is empty if the board has none."""

    name: str
    is_hardware: bool
    fallback_reason: str


SOFTWARE_DECODER_STATUS = DecoderStatus("FFmpeg", is_hardware=False, fallback_reason="")
