from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid import EdgeReidError
from edge_reid.pipeline.replay.sightings_csv import SightingRows, parse_sightings_csv, read_sightings_csv

HEADER = "sighting,camera,time,image\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1,exit,1800000037.5,a/b.jpg",
        "Gate 4\r\n;;;\r\n Image ;TIME;Camera;Sighting;note\r\n\r\na\\b.jpg;1.800.000.037,5;Exit;1;x\r\n;;;;\r\n",
        "sighting\tcamera\ttime\timage\n1\texit\t2027-01-15T09:00:37.5+01:00\ta/b.jpg",
        HEADER + '1, exit, "1,800,000,037.50", a/b.jpg',
        HEADER + "1,exit,15/01/2027 08:00:37.5 UTC,a/b.jpg",
        HEADER + '1,exit,"Jan 15, 2027 9:00:37.5 AM GMT+1",a/b.jpg',
    ],
)
def test_parse_sightings_csv_in_any_dialect_gives_same_rows(text):
    assert parse_sightings_csv(text) == [SightingRows("1", "exit", 1800000037.5, ["a/b.jpg"])]


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("1,exit,01/02/2027 08:00:37,a", "day or its month"),
        ("1,exit,1.234,a", "decimals or thousands"),
        ("1,exit,1.8E+09,a", "rounded"),
        ("1,exit,2027-01-15 08:00,a", "has no seconds"),
        ("1,exit,46402.3338,a\n2,exit,46402.3391,a", "serial day number"),
        ("1,exit,08:00:37,a", "cannot be parsed"),
        ("1,exit,1800000037220,a", "milliseconds"),
        ("1,exit,nan,a", "line 2"),
        ("1,exit,1800000037,5,a", "more cells"),
        ("1,roof,5,a", "entrance or exit"),
        ("1,exit,5", "no image"),
        ("1,exit,5,a\n1,exit,500,b", "differ by 495 s"),
        ("", "no sightings"),
    ],
)
def test_parse_sightings_csv_with_invalid_rows_reports_cause(rows, expected_message):
    with pytest.raises(EdgeReidError, match=expected_message):
        parse_sightings_csv(HEADER + rows)


@given(st.lists(st.text('0123456789:/.,-+ eTZ"\n', max_size=30) | st.text(max_size=8), max_size=3))
def test_parse_sightings_csv_with_arbitrary_times_gives_numbers_or_user_error(timestamps):
    text = HEADER + "".join(f'{index},exit,"{timestamp}",a\n' for index, timestamp in enumerate(timestamps))
    with suppress(EdgeReidError):
        rows = parse_sightings_csv(text)
        assert rows
        assert not any(np.isnan(row.time_s) for row in rows)


def write_long_sightings_csv(directory, last_row=""):
    rows = "".join(f"{index},entrance,{index},{index}.jpg\n" for index in range(10_000))
    path = directory / "sightings.csv"
    path.write_text(f"sighting,camera,time,image\n{rows}{last_row}")
    return path


def test_read_sightings_csv_with_missing_images_fails_before_parsing_every_row(tmp_path):
    with pytest.raises(EdgeReidError, match="cannot find the listed images"):
        read_sightings_csv(write_long_sightings_csv(tmp_path, "a,not a camera,1,a.jpg\n"), tmp_path)


def test_read_sightings_csv_with_only_last_images_present_reads_every_row(tmp_path):
    for index in range(9990, 10_000):
        (tmp_path / f"{index}.jpg").touch()
    assert len(read_sightings_csv(write_long_sightings_csv(tmp_path), tmp_path)) == 10_000
