"""A camera's password stays in the node's own file."""

import logging
import socket
import subprocess

from benchmarks.support.processes import EDGE_REID_COMMAND, wait_until
from benchmarks.support.servers import run_mosquitto
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.messages import decode_message
from edge_reid.messaging.mqtt_client import MqttClient
from edge_reid.messaging.topics import get_report_topic
from edge_reid.utils.log_scrubbing import ScrubbingFormatter
from edge_reid.utils.ports import find_free_port

SECRET_URL = "rtsp://192.0.2.1/user=admin&password=S3cret"


def test_node_whose_camera_is_down_reveals_no_password(tmp_path, monkeypatch):
    camera_address = f"127.0.0.1:{find_free_port()}"
    broker_port = find_free_port()
    config_path = tmp_path / "node" / "a.toml"
    config_path.parent.mkdir()
    config_path.write_text(
        f'camera = "a"\nsource = "rtsp://admin:S3cret@{camera_address}/user=admin_password=S3cret?key=S3cret"\n'
        f"line = [9, 0, 9, 99]\nbroker.port = {broker_port}"
    )
    payloads = []
    subscriber = MqttClient(
        BrokerSettings(port=broker_port), [get_report_topic("a")], lambda _, data: payloads.append(data)
    )
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with run_mosquitto(tmp_path, broker_port), subscriber, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(60)
        node = subprocess.Popen([*EDGE_REID_COMMAND, "node", "--config", config_path], stderr=subprocess.PIPE)
        try:
            while b"STATUS=" not in (status := systemd.recv(4096)):
                pass
            wait_until(lambda: any(getattr(decode_message(data), "trouble", None) for data in payloads.copy()))
        finally:
            node.kill()
            log_output = node.communicate()[1]

    outputs = [log_output, status, b"".join(payloads)]
    assert all(b"rtsp://" in output for output in outputs)
    outputs += [path.read_bytes() for path in config_path.parent.iterdir() if path != config_path]
    assert not any(b"S3cret" in output for output in outputs)


def test_traceback_of_a_library_error_is_scrubbed():
    error = OSError(f"cannot open {SECRET_URL}")
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (OSError, error, None)})
    assert ScrubbingFormatter().format(record) == "failed\nOSError: cannot open rtsp://192.0.2.1"


def test_usage_error_is_scrubbed():
    result = subprocess.run([*EDGE_REID_COMMAND, "node", "--config", "a.toml", SECRET_URL], capture_output=True)
    assert b"rtsp://192.0.2.1" in result.stderr
    assert b"S3cret" not in result.stderr
