import pytest

from edge_reid import EdgeReidError, open_source
from edge_reid.sources.addresses import SourceKind, classify_address


@pytest.mark.parametrize(
    "address, expected_kind",
    [
        ("rtsp://camera.invalid/stream", SourceKind.RTSP),
        ("RTSPS://camera.invalid/stream", SourceKind.RTSP),
        ("0", SourceKind.WEBCAM),
        ("/dev/video12", SourceKind.WEBCAM),
        ("zed:", SourceKind.ZED),
        ("zed:1234", SourceKind.ZED),
        ("https://camera.invalid/stream", SourceKind.HTTP),
        ("rtmp://camera.invalid/stream", SourceKind.UNSUPPORTED_URL),
        ("rtsp:/camera.invalid/stream", SourceKind.MISTYPED_URL),
        ("camera.invalid:554/stream", SourceKind.MISTYPED_URL),
        ("clips/date=1/door.mp4", SourceKind.PATH),
        ("simulated:exit?seed=2", SourceKind.SIMULATED),
        ("100", SourceKind.PATH),
        ("01.mp4", SourceKind.PATH),
        ("clip.svo2", SourceKind.PATH),
    ],
)
def test_classify_address_returns_kind_from_syntax(address, expected_kind):
    assert classify_address(address) is expected_kind


@pytest.mark.parametrize(
    "address",
    [
        "rtsp:/admin:S3cret@camera.invalid",
        "rtsp://admin:S3cret/stream",
        "rtmp://admin:S3cret@camera.invalid",
        "admin:S3cret@camera.invalid/stream",
        "recorder/user=admin&password=S3cret",
        "/etc/edge-reid/rtsp:/admin:S3cret@camera.invalid",
        "rtsp:/admin:" + "S3cret" * 100 + "@camera.invalid",
    ],
)
def test_open_source_with_mistyped_url_raises_error_without_secret(address):
    with pytest.raises(EdgeReidError, match=r"URL|does not exist") as error:
        open_source(address)
    assert "S3cret" not in str(error.value)
