import os
import subprocess

import msgspec

from edge_reid.provisioning.bundle_format import Release
from tests.helpers.cli import assert_one_line_error

# As version 0.4.0 writes it.
RELEASE_JSON = (
    b'{"version":"0.4.0","platform":"jetson-nano","role":"box","machine":"aarch64","glibc":"2.27",'
    b'"system":"JetPack 4.6","groups":["video"],"imports":["tensorrt"],"parts":[{"name":"pycuda","kind":"source",'
    b'"machine":"","zed":false,"file":"pycuda-2022.1.tar.gz","url":"","sha256":"","requirement":"pycuda==2022.1",'
    b'"get":"","wheels":["mako"],"imports":["pycuda.driver"],"libraries":[],"packages":[],"arguments":[],"path":"",'
    b'"apt":"","link":""}],"megabytes":900,"sha256":"0123456789abcdef"}'
)


def run_failing_script(bundle, root):
    return assert_one_line_error(subprocess.run(["sh", bundle, "--root", root], capture_output=True, text=True))


def test_release_json_of_version_0_4_round_trips():
    release = msgspec.json.decode(RELEASE_JSON, type=Release)
    assert release.name == "0.4.0-01234567"
    assert msgspec.json.encode(release) == RELEASE_JSON


def test_bundle_script_rejects_truncated_payload(root, bundles):
    bundle = bundles.build_bundle()
    bundle.write_bytes(bundle.read_bytes()[:-9])
    assert "damaged or incomplete" in run_failing_script(bundle, root)


def test_bundle_script_rejects_other_architecture(root, bundles):
    other_architecture = "aarch64" if os.uname().machine == "x86_64" else "x86_64"
    assert "for a mounted image" in run_failing_script(bundles.build_bundle("cpu", other_architecture), root)
