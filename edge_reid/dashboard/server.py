"""Runs the dashboard's web server, together with the background jobs of `edge_reid.operations`."""

import logging
import socket
import time

import uvicorn

from edge_reid.central.settings import MatcherSettings
from edge_reid.dashboard.context import DashboardContext
from edge_reid.dashboard.listener import bind_listener
from edge_reid.dashboard.web.app import create_app
from edge_reid.dashboard.web.tls import ServerCertificate
from edge_reid.errors import EdgeReidError
from edge_reid.operations.runner import SETTINGS_POLL_INTERVAL_S, JobRunner

log = logging.getLogger(__name__)

_MAX_CONNECTIONS = 2000
_BIND_RETRY_INTERVAL_S = 0.2
_CERTIFICATE_POLL_INTERVAL_S = 10.0


class DashboardServer:
    """Serves the dashboard until it is stopped. While its port is in use, it runs the jobs and retries the port."""

    def __init__(self, context: DashboardContext) -> None:
        self._context = context
        self._settings = context.settings.dashboard
        self._startup_settings = _get_startup_settings(context.settings)
        self.needs_restart = False  # `run` returned because a setting changed that applies only at startup
        self._certificate: ServerCertificate | None = None
        if self._settings.cert_file:
            self._certificate = ServerCertificate(self._settings.cert_file, self._settings.key_file)

        uvicorn_config = uvicorn.Config(
            create_app(context, self._certificate),
            lifespan="on",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,  # a sign's URL contains its token
            server_header=False,
            limit_concurrency=_MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        uvicorn_config.load()
        uvicorn_config.ssl = self._certificate.ssl_context if self._certificate else None
        self._web_server = uvicorn.Server(uvicorn_config)

    @property
    def is_started(self) -> bool:
        """Whether the web server has begun to accept connections."""
        return self._web_server.started

    def run(self) -> None:
        """Run the jobs and the web server until `stop` is called or a restart is needed."""
        job_runner = JobRunner(self._context)
        job_runner.add_job(SETTINGS_POLL_INTERVAL_S, self._reload_settings)
        if self._certificate:
            job_runner.add_job(_CERTIFICATE_POLL_INTERVAL_S, self._certificate.reload_if_changed)
        with job_runner:
            if listener := self._bind_listener():
                self._web_server.run([listener])

    def stop(self) -> None:
        """Make `run` return. It is safe to call from a signal handler."""
        self.needs_restart = False
        self._web_server.should_exit = True

    def _reload_settings(self) -> None:
        self._context.reload_settings()
        has_changed = _get_startup_settings(self._context.settings) != self._startup_settings
        if has_changed and not self._web_server.should_exit:
            self.needs_restart = True
            self._web_server.should_exit = True

    def _bind_listener(self) -> socket.socket | None:
        """Retry until the configured address can be bound. Return None if the server is stopped first."""
        has_warned = False
        while not self._web_server.should_exit:
            try:
                listener = bind_listener(self._settings)
            except EdgeReidError as error:
                if not has_warned:
                    log.warning("%s", error)
                    has_warned = True
                time.sleep(_BIND_RETRY_INTERVAL_S)
            else:
                log.info("the dashboard is at %s", self._settings.url)
                return listener
        return None


def _get_startup_settings(settings: MatcherSettings) -> object:
    """Return the settings that cannot be applied to a running server."""
    return settings.database, settings.effective_broker, settings.dashboard
