"""Access control for the embedded broker, as an amqtt plugin that identifies local clients by their Unix user."""

import os
import socket
import struct
from pathlib import Path
from typing import Any

from amqtt.contexts import Action
from amqtt.plugins.base import BaseAuthPlugin, BaseTopicPlugin
from paho.mqtt.client import topic_matches_sub

from edge_reid.messaging.topics import get_acknowledgement_topic, get_report_topic

_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LOCAL_ADDRESS_COLUMN = 1
_STATE_COLUMN = 3
_UID_COLUMN = 7
_ESTABLISHED_STATE = "01"
_ROOT_UID = 0


class LocalUserAccessPlugin(BaseAuthPlugin, BaseTopicPlugin):  # type: ignore[misc]
    """Lets any local user read waits and alerts. Only the matcher's user and root can publish or read camera topics.

    A session is untrusted until `authenticate` has marked it, so a session that bypasses it gets no extra rights.
    """

    async def authenticate(self, *, session: Any) -> bool:
        """Record whether the client's user is trusted. Reject it if its user cannot be determined."""
        uid = find_socket_uid(session.remote_address, session.remote_port)
        session.is_trusted = uid in (_ROOT_UID, os.geteuid())
        if not session.is_trusted:
            session.will_flag = False  # amqtt publishes a last will without consulting topic plugins
        return uid is not None  # the socket table can omit a row while it changes, and the client then retries

    async def topic_filtering(self, *, session: Any = None, topic: str | None = None, action: Any = None) -> bool:
        """Return whether `session` may publish to, subscribe to or receive from `topic`."""
        if getattr(session, "is_trusted", False):
            return True
        return action in (Action.SUBSCRIBE, Action.RECEIVE) and topic is not None and not _matches_camera_topic(topic)


def find_socket_uid(host: str, port: int) -> int | None:
    """Return the user id that owns the local TCP socket at `host` and `port`, or None if it is not unique.

    Only Linux lists its sockets. On other systems every client is assumed to belong to this process's user.
    """
    rows = [line.split() for table in _SOCKET_TABLES if table.exists() for line in table.read_text().splitlines()]
    if not rows:
        return os.geteuid()
    (packed_host,) = struct.unpack("=I", socket.inet_aton(host))
    address = f"{packed_host:08X}:{port:04X}"
    uids = {
        int(row[_UID_COLUMN])
        for row in rows
        if row[_LOCAL_ADDRESS_COLUMN].endswith(address) and row[_STATE_COLUMN] == _ESTABLISHED_STATE
    }
    return uids.pop() if len(uids) == 1 else None


def _matches_camera_topic(topic_filter: str) -> bool:
    levels = topic_filter.split("/")
    camera = levels[2] if len(levels) > 2 else ""
    # Refusing the acknowledgement topic too makes a node that runs as another user report the refusal.
    camera_topics = (get_report_topic(camera), get_acknowledgement_topic(camera))
    return any(topic_matches_sub(topic_filter, topic) for topic in camera_topics)
