"""Renders the printed labels whose QR codes open the edge devices' set-up pages."""

import html
import math
import textwrap
from collections.abc import Iterable

import segno

from edge_reid.node.settings import SetupPageSettings

LABEL_FILE = "label.svg"
_WIDTH_MM = 50
_MARGIN_MM = 1.5
_LINE_SPACING = 1.2  # in font sizes
_MAX_NAME_FONT_SIZE_MM = 5.0
_MIN_FONT_SIZE_MM = 2.6
_FONT_SIZE_TIMES_LENGTH_MM = 75  # the largest product at which a monospaced line fits the width
_MAX_LINE_LENGTH = int(_FONT_SIZE_TIMES_LENGTH_MM / _MIN_FONT_SIZE_MM)
_MIN_HEIGHT_MM = 60


def render_label(camera: str, setup_page: SetupPageSettings) -> str:
    """Return an SVG label with the set-up page's QR code above the camera's name and host."""
    qr_code = segno.make(setup_page.url, error="m", micro=False)
    scale = _WIDTH_MM / qr_code.symbol_size()[0]
    name_font_size_mm = min(max(_FONT_SIZE_TIMES_LENGTH_MM / len(camera), _MIN_FONT_SIZE_MM), _MAX_NAME_FONT_SIZE_MM)
    baseline_mm = _WIDTH_MM - _MARGIN_MM  # the text starts in the QR code's quiet zone
    text_elements = []
    for text, font_size_mm in (camera, name_font_size_mm), (setup_page.host, _MIN_FONT_SIZE_MM):
        for line in textwrap.wrap(text, _MAX_LINE_LENGTH):
            baseline_mm += _LINE_SPACING * font_size_mm
            text_elements.append(_render_text(line, baseline_mm, font_size_mm))
    height_mm = max(math.ceil(baseline_mm + _MARGIN_MM), _MIN_HEIGHT_MM)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH_MM}mm" height="{height_mm}mm" '
        f'viewBox="0 0 {_WIDTH_MM} {height_mm}">'
        f'<rect width="{_WIDTH_MM}" height="{height_mm}" fill="#fff"/>'
        f'<g transform="scale({scale})" shape-rendering="crispEdges">{qr_code.svg_inline()}</g>'
        f'<g font-family="monospace" text-anchor="middle">{"".join(text_elements)}</g></svg>\n'
    )


def render_label_page(cameras: Iterable[str]) -> str:
    """Return an HTML page for printing, which shows the label in each camera's subdirectory."""
    images = "\n".join(f'<img src="{camera}/{LABEL_FILE}" alt="{camera}">' for camera in sorted(cameras))
    style = "img { border: 1px dashed #999; margin: 2mm; break-inside: avoid }"
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>Labels</title>\n<style>{style}</style>\n{images}\n'


def _render_text(text: str, baseline_mm: float, font_size_mm: float) -> str:
    position = f'x="{_WIDTH_MM // 2}" y="{baseline_mm:.2f}"'
    return f'<text {position} font-size="{font_size_mm:.2f}">{html.escape(text)}</text>'
