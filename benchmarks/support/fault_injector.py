"""Injects faults into the processes, connections and files of a local deployment."""

from __future__ import annotations

import asyncio
import itertools
import random
import resource
import shutil
import signal
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, ContextManager, Iterator, NamedTuple

from benchmarks.support.file_damage import DAMAGE_FUNCTIONS
from benchmarks.support.local_deployment import LocalDeployment, RestartableProcess
from benchmarks.support.processes import wait_until
from benchmarks.support.stepped_clock import STEP_UNIT_S, SteppedClock

_START_TIMEOUT_S = 300.0
_MIN_PAUSE_S = 0.6
_MIN_CLONE_DURATION_S = 4.0
_DAMAGED_FILE_PATTERNS = ("*.db", "*.db-wal")
_DAMAGED_SIDE_FILE_PATTERNS = ("*.db-shm", "*.json", "*.bin")

Fault = Callable[[str], ContextManager[None]]


class FileDamage(NamedTuple):
    """The content of one of `camera`'s files before and after it was damaged."""

    camera: str
    original_data: bytes
    damaged_data: bytes


class TcpProxy:
    """Forwards one node's connections to the broker. While `is_paused`, it holds bytes back, as a cut cable does."""

    def __init__(self, loop: asyncio.AbstractEventLoop, broker_port: int) -> None:
        self.is_paused = False
        self._loop = loop
        self._broker_port = broker_port
        self._writers: set[asyncio.StreamWriter] = set()
        starting = asyncio.start_server(self._handle_connection, "127.0.0.1")
        self._server = asyncio.run_coroutine_threadsafe(starting, loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    def abort_connections(self) -> None:
        """Close every connection, and drop the bytes that are held back."""

        def abort_transports() -> None:
            for writer in self._writers:
                writer.transport.abort()

        self._loop.call_soon_threadsafe(abort_transports)

    def close(self) -> None:
        """Stop accepting connections."""
        self._loop.call_soon_threadsafe(self._server.close)

    async def _handle_connection(self, node_reader: asyncio.StreamReader, node_writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", self._broker_port)
            await asyncio.gather(
                self._forward_bytes(node_reader, broker_writer), self._forward_bytes(broker_reader, node_writer)
            )
        node_writer.close()

    async def _forward_bytes(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        with suppress(OSError):
            while (data := await reader.read(65536)) and not writer.is_closing():
                while self.is_paused:
                    await asyncio.sleep(0.05)
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()


class FaultInjector:
    """Each fault is a context manager that lasts as long as the fault, and takes a camera even if it needs none."""

    def __init__(
        self,
        deployment: LocalDeployment,
        nodes: dict[str, RestartableProcess],
        proxies: dict[str, TcpProxy],
        matchers: list[RestartableProcess],
        server_clock: SteppedClock,
        start_clone: Callable[[str, Path], RestartableProcess],
    ) -> None:
        self._deployment = deployment
        self._nodes = nodes
        self._proxies = proxies
        self._matchers = matchers
        self._rng = random.Random(0)
        self._server_clock = server_clock
        self._start_clone = start_clone
        self.file_damages: list[FileDamage] = []
        self.completed_faults: list[str] = []
        self._frequent_node_faults: list[Fault] = [
            self.kill_node,
            self.cut_network,
            self.fill_node_disk,
            self.step_wall_clock,
            self.pause_node,
            self.damage_node_files,
        ]
        self._node_faults = [*self._frequent_node_faults, self.clone_node]
        self._broker_faults: list[Fault] = [self.kill_broker, self.drop_messages]
        self._server_faults: list[Fault] = [self.kill_matcher]
        if "://" in deployment.database:
            self._server_faults += [self.suspend_matcher, self.drop_database_connections]
        else:
            self._server_faults += [self.fill_server_disk, self.step_server_clock]

    def inject_faults(self, fault_count: int, duration_s: float) -> None:
        """Start `fault_count` faults over `duration_s`, and wait for them to end.

        Faults overlap, except that those on one machine run one at a time.
        """
        machine_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

        def run_fault(fault: Fault, camera: str, fault_duration_s: float) -> None:
            with machine_locks[self._get_machine(fault, camera)], fault(camera):
                time.sleep(fault_duration_s)
            self.completed_faults.append(fault.__name__)

        extra_node_faults = self._frequent_node_faults * (fault_count // 100)  # edge devices outnumber servers
        faults = self._node_faults + self._broker_faults + self._server_faults + extra_node_faults
        threads = []
        for fault in itertools.islice(itertools.cycle(faults), fault_count):
            camera = self._rng.choice(self._deployment.cameras)
            threads.append(threading.Thread(target=run_fault, args=(fault, camera, self._rng.uniform(0.2, 2.5))))
        self._rng.shuffle(threads)
        for thread in threads:
            thread.start()
            time.sleep(duration_s / fault_count)
        for thread in threads:
            thread.join()

    def _get_machine(self, fault: Fault, camera: str) -> str:
        if fault in self._node_faults:
            return camera
        return "broker" if fault in self._broker_faults else "server"

    def kill_node(self, camera: str) -> ContextManager[None]:
        """Kill `camera`'s node."""
        node = self._nodes[camera]
        return _kill_and_restart(node, node.is_ready)

    @contextmanager
    def pause_node(self, camera: str) -> Iterator[None]:
        """Stop `camera`'s node with SIGSTOP."""
        process = self._nodes[camera].process
        process.send_signal(signal.SIGSTOP)
        yield
        time.sleep(_MIN_PAUSE_S)
        process.send_signal(signal.SIGCONT)

    @contextmanager
    def damage_node_files(self, camera: str) -> Iterator[None]:
        """Kill a node that has a backlog, and damage its database or its write-ahead log, and one of its side files."""
        node = self._nodes[camera]
        self._proxies[camera].is_paused = True
        yield
        with _kill_and_restart(node, node.is_ready):
            directory = self._deployment.get_camera_config_path(camera).parent
            for patterns in _DAMAGED_FILE_PATTERNS, _DAMAGED_SIDE_FILE_PATTERNS:
                paths = [path for pattern in patterns for path in directory.glob(pattern) if path.stat().st_size]
                if paths:
                    self._damage_file(camera, self._rng.choice(paths))
            self._proxies[camera].abort_connections()
            self._proxies[camera].is_paused = False

    def _damage_file(self, camera: str, path: Path) -> None:
        original_data = path.read_bytes()
        damaged_data = self._rng.choice(DAMAGE_FUNCTIONS)(original_data, self._rng)
        path.write_bytes(damaged_data)
        self.file_damages.append(FileDamage(camera, original_data, damaged_data))

    @contextmanager
    def clone_node(self, camera: str) -> Iterator[None]:
        """Run a second node with a copy of `camera`'s file, which sees the same people."""
        with tempfile.TemporaryDirectory() as directory:
            config_path = Path(shutil.copy(self._deployment.get_camera_config_path(camera), directory))
            clone = self._start_clone(camera, config_path)
            wait_until(clone.is_ready, _START_TIMEOUT_S)
            yield
            time.sleep(_MIN_CLONE_DURATION_S)
            clone.kill()

    @contextmanager
    def step_server_clock(self, _: str) -> Iterator[None]:
        """Step the server's clock, in either direction and permanently, to an offset that it has not had before."""
        offsets_s = {hours * STEP_UNIT_S for hours in range(-100, 100)} - self._server_clock.ended_at_by_offset.keys()
        self._server_clock.set_offset(self._rng.choice(sorted(offsets_s)))
        yield

    def kill_broker(self, _: str) -> ContextManager[None]:
        """Kill the broker, which has no persistence and so loses all its state."""
        return _kill_and_restart(self._deployment.broker, self._deployment.is_broker_listening)

    def kill_matcher(self, _: str) -> ContextManager[None]:
        """Kill a random matcher."""
        matcher = self._rng.choice(self._matchers)
        return _kill_and_restart(matcher, matcher.is_ready)

    @contextmanager
    def drop_messages(self, _: str) -> Iterator[None]:
        """Make the broker accept, but not deliver, either every node's messages or every reply."""
        acl_path = self._deployment.directory / "fleet/acl"

        def apply_acl(text: str) -> None:
            acl_path.write_text(text)
            self._deployment.broker.process.send_signal(signal.SIGHUP)

        original_acl = acl_path.read_text()
        apply_acl(original_acl.replace(self._rng.choice(["/report", "/ack"]), "/elsewhere"))
        yield
        apply_acl(original_acl)

    @contextmanager
    def cut_network(self, camera: str) -> Iterator[None]:
        """Block `camera`'s connection. In half of the cases it is then reset instead of resumed."""
        proxy = self._proxies[camera]
        proxy.is_paused = True
        yield
        if self._rng.random() < 0.5:
            proxy.abort_connections()
        proxy.is_paused = False

    @contextmanager
    def fill_node_disk(self, camera: str) -> Iterator[None]:
        """Make a node's writes fail. Its network is cut too, since it otherwise has no need to write."""
        with _block_file_writes(self._nodes[camera]), self.cut_network(camera):
            yield
        time.sleep(3)  # the limit blocks the overflow file too, so the node must flush before another fault kills it

    def fill_server_disk(self, _: str) -> ContextManager[None]:
        """Make the matcher's writes to SQLite fail."""
        return _block_file_writes(self._matchers[0])

    @contextmanager
    def step_wall_clock(self, camera: str) -> Iterator[None]:
        """Make a node's wall clock jump."""
        self._nodes[camera].process.send_signal(signal.SIGUSR1)
        yield

    @contextmanager
    def suspend_matcher(self, _: str) -> Iterator[None]:
        """Suspend a matcher. In half of the cases its leases expire, and it resumes without knowing that."""
        process = self._rng.choice(self._matchers).process
        process.send_signal(signal.SIGSTOP)
        yield
        time.sleep(self._rng.choice([0, 13]))
        process.send_signal(signal.SIGCONT)

    @contextmanager
    def drop_database_connections(self, _: str) -> Iterator[None]:
        """Terminate every other connection to the PostgreSQL database."""
        self._deployment.fetch_rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        yield


@contextmanager
def _kill_and_restart(daemon: RestartableProcess, is_ready: Callable[[], bool]) -> Iterator[None]:
    daemon.kill()
    yield
    daemon.start()
    wait_until(is_ready, _START_TIMEOUT_S)


@contextmanager
def _block_file_writes(daemon: RestartableProcess) -> Iterator[None]:
    """Make every file write fail, in that process only."""
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    yield
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
