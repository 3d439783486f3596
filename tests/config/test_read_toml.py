"""Reading and validating TOML files, with a node's file as the example."""

import contextlib
from typing import Dict, Literal, Tuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.config import Settings, read_toml
from edge_reid.errors import EdgeReidError
from edge_reid.node.settings import NodeSettings

NODE_TOML = 'camera = "a"\nsource = "in.mp4"\nline = [1, 2, 3, 40]\n'


class TaskSettings(Settings, frozen=True):
    modes: Tuple[Literal["fast", "slow"], ...] = ()


class JobSettings(Settings, frozen=True):
    tasks: Dict[str, TaskSettings]


def read_node_settings(directory, content):
    (directory / "node.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_toml(directory / "node.toml", NodeSettings)


def test_read_toml_ignores_bom_and_crlf(tmp_path):
    windows_text = "\ufeff" + NODE_TOML.replace("\n", "\r\n")
    assert read_node_settings(tmp_path, windows_text) == read_node_settings(tmp_path, NODE_TOML)


def test_read_toml_resolves_paths_relative_to_the_file(tmp_path):
    assert read_node_settings(tmp_path, NODE_TOML + 'outbox = "state/o.db"').outbox == tmp_path / "state/o.db"


def test_read_toml_accepts_a_date_and_time(tmp_path):
    assert read_node_settings(tmp_path, NODE_TOML + "start = 1970-01-01T01:01:00+01:00").start_s == 60


def test_read_toml_expands_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ana")
    settings = read_node_settings(tmp_path, NODE_TOML.replace("in.mp4", "~/in.mp4") + 'outbox = "~/o.db"')
    assert settings.source == "/home/ana/in.mp4"
    assert str(settings.outbox) == "/home/ana/o.db"


def test_read_toml_accepts_a_quoted_number(tmp_path):
    assert read_node_settings(tmp_path, NODE_TOML + 'fps = "12.5"').fps == 12.5


@pytest.mark.parametrize(
    "content, expected_message",
    [
        (NODE_TOML + 'engin = "auto"', "unknown key `engin`; did you mean `engine`"),
        (NODE_TOML + "[broker]\nprot = 1", "unknown key `prot` at `broker`; did you mean `port`"),
        (NODE_TOML + "[broker]\nport = 70000", "port is 70000"),
        (NODE_TOML + '[broker]\nhost = "mqtt://server"', "bare name"),
        (NODE_TOML.replace('camera = "a"', ""), "missing key `camera`"),
        (NODE_TOML.replace('"a"', '"a/+"'), "camera 'a/\\+' must be"),
        (NODE_TOML.replace(", 40", ""), "`line` must be an array of 4 values, not 3"),
        (
            NODE_TOML.replace("[1, 2, 3, 40]", '"1,2,3,40"'),
            "`line` must be an array in .brackets., not a quoted string",
        ),
        (NODE_TOML.replace("[1, 2, 3, 40]", "1,2,3,40"), "line 3.*put an array in"),
        (NODE_TOML + '[broker]\nengine = "auto"', "`engine` at `broker`: move it above"),
        (NODE_TOML + 'fps = "12,5"', "`fps` must be a number, not a quoted string"),
        (NODE_TOML + "fps = 12,5", "with no comma"),
        (NODE_TOML + "fps = 12 fps", "with no unit"),
        (NODE_TOML + "engine = \u201cauto\u201d", "not curly"),
        (NODE_TOML + "engine = auto", 'put a string in "quotes"'),
        (NODE_TOML + 'engine\u00a0= "auto"', "no-break space"),
        (NODE_TOML + 'engine: "auto"', "KEY = VALUE"),
        (NODE_TOML + "; the door", "begins with #"),
        (NODE_TOML + "[hall b]", "only ASCII letters"),
        (NODE_TOML + "fps = True", "write true or false"),
        (NODE_TOML + "start = 2027-01-31 8:00", "write a time as"),
        (NODE_TOML + "start = 2027-01-31", "must be a number or a date and time, not a date without a time"),
        (NODE_TOML + r'outbox = "C:\Users\o.db"', "backslash twice"),
        (NODE_TOML + r'outbox = "state\new.db"', "/ between its directories at `outbox`"),
        (NODE_TOML + "start = nan", "start must be"),
        (NODE_TOML + "outbox = 3", "path in quotes"),
        (NODE_TOML + "camera =", "not valid TOML.*line 4|not valid TOML.*end"),
        (NODE_TOML + "x = " + "[" * 5000, "not valid TOML"),
        (NODE_TOML.encode("utf-16"), "save it as UTF-8"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_read_toml_reports_the_cause_of_an_error(tmp_path, content, expected_message):
    with pytest.raises(EdgeReidError, match=expected_message):
        read_node_settings(tmp_path, content)


def test_syntax_error_does_not_show_a_password(tmp_path):
    with pytest.raises(EdgeReidError, match="put a string in") as exception_info:
        read_node_settings(tmp_path, 'camera = "a"\nsource = rtsp://admin:hunter2@192.0.2.10/')
    assert "hunter2" not in str(exception_info.value)


def test_invalid_literal_error_names_the_table_and_the_choices(tmp_path):
    (tmp_path / "job.toml").write_text('[tasks.a]\n[tasks.b]\nmodes = ["FAST"]\n[tasks.c]')
    with pytest.raises(EdgeReidError, match=r"`tasks.b.modes\[0\]` must be one of fast, slow, not 'FAST'"):
        read_toml(tmp_path / "job.toml", JobSettings)


@given(
    st.sampled_from(["start", "outbox", "fps", "broker", "broker.host", "broker.ca_file", "engine"]),
    st.sampled_from(
        ["1e999", "-1", '""', '"~nobody-here/x"', '"a..b"', "[]", "{}", "true", "0001-01-01T00:00:00", "10:00:00"]
    ),
)
def test_any_value_gives_settings_or_a_user_error(tmp_path_factory, key, value):
    with contextlib.suppress(EdgeReidError):
        assert read_node_settings(tmp_path_factory.getbasetemp(), f"{NODE_TOML}{key} = {value}").camera == "a"
