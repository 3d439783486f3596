"""Tasmota and Shelly smart plugs, read over HTTP."""

from __future__ import annotations

import http.client
import json
import re
import urllib.error
import urllib.request
from functools import partial
from typing import Callable

from edge_reid.benchmark.power.meter import PowerMeter

_TIMEOUT_S = 3
_MAX_RESPONSE_BYTES = 1 << 16
_SHELLY_ENDPOINTS = (  # path, and the key of the watts
    ("/rpc/Switch.GetStatus?id=0", "apower"),
    ("/rpc/PM1.GetStatus?id=0", "apower"),  # a plug that measures but cannot switch
    ("/meter/0", "power"),  # the first generation
)


def open_tasmota_meter(host: str) -> PowerMeter:
    """Return a meter for the Tasmota plug at `host`."""

    def read_watts() -> float:
        try:
            return _fetch_watts(host, "/cm?cmnd=Status%2010", "StatusSNS", "ENERGY", "Power")
        except http.client.RemoteDisconnected:
            raise OSError(
                f"{host} closed the connection: give the plug's own address or host name, or set `SetOption128 1` on it"
            ) from None

    return _make_meter("Tasmota", read_watts)


def open_shelly_meter(host: str) -> PowerMeter:
    """Return a meter for the Shelly plug at `host`, after finding which endpoint it has."""
    for path, key in _SHELLY_ENDPOINTS:
        read_watts = partial(_fetch_watts, host, path, key)
        try:
            read_watts()
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
        else:
            return _make_meter("Shelly", read_watts)
    raise ValueError(f"{host} has none of Shelly's power endpoints: the plug must measure power")


PLUG_FACTORIES = {"tasmota": open_tasmota_meter, "shelly": open_shelly_meter}


def parse_watts(body: bytes, *keys: str) -> float:
    """Return the number at the path `keys` of a JSON body. A list, from a plug with several sockets, is summed."""
    try:
        value = json.loads(body)
        for key in keys:
            value = value[key]
        return float(sum(value) if isinstance(value, list) else value)
    except (KeyError, TypeError, RecursionError, OverflowError):
        raise ValueError(
            f"the response has no {'.'.join(keys)}: the plug must measure power, and have no password"
        ) from None


def _make_meter(name: str, read_watts: Callable[[], float]) -> PowerMeter:
    coverage = "everything on the plug, with its power supply"
    return PowerMeter(name, "wall", coverage, read_watts, period_s=1.0, lag_s=3.0)


def _fetch_watts(host: str, path: str, *keys: str) -> float:
    if not re.fullmatch(r"[\w.:\[\]-]+", host):
        raise ValueError("HOST must be a name or address, with no scheme, password or path")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # no proxy: a plug is on the local network
    # By default, Tasmota ignores a command unless the Referer names the plug.
    request = urllib.request.Request(f"http://{host}{path}", headers={"Referer": f"http://{host}/"})
    try:
        with opener.open(request, timeout=_TIMEOUT_S) as response:
            return parse_watts(response.read(_MAX_RESPONSE_BYTES), *keys)
    except ConnectionError:  # RemoteDisconnected is also an HTTPException
        raise
    except http.client.HTTPException as error:
        raise OSError(f"the response is not HTTP: {type(error).__name__}") from None
