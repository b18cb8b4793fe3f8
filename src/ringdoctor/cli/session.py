"""What the commands that reach nodes share: the cluster, the fleet and the delivery."""

import getpass
import logging
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer
from msgspec.structs import replace

from ringdoctor.analysis.catalog import QUERIES
from ringdoctor.cli.delivery import Delivery, blank_evidence
from ringdoctor.cli.options import AccessOptions, ClusterOptions, OutputOptions, SshClient
from ringdoctor.cli.progress import Progress
from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster, read_document
from ringdoctor.cluster.model import DEFAULT_PORT, LOOPBACK, Cluster
from ringdoctor.errors import InputError, describe_bug
from ringdoctor.inputs.reading import without_secret_envs
from ringdoctor.isolation import INTERNAL, INTERRUPTED
from ringdoctor.remote.fleet import Access, Fleet
from ringdoctor.remote.request_log import LOGGER
from ringdoctor.transport.base import SshOptions

# Each node takes three pipes, and macOS starts a process with a limit of 256.
_OPEN_FILES = 10240


THIS_MACHINE = "localhost"
TWO_LOCAL_RANKS = f"{LOOPBACK},{LOOPBACK}"


class Session:
    """One run of a command that reaches nodes."""

    def __init__(
        self, command: str, access: AccessOptions, output: OutputOptions, *, yes: bool = False
    ) -> None:
        self.evidence = blank_evidence(command)
        self.evidence.known_sources = tuple(sorted(QUERIES))
        self.delivery = Delivery(output, is_live=True)
        self.progress = Progress(yes=yes)
        # The hostfile as the user wrote it.
        self.document: Any = None
        self._access = access
        if output.verbose > 1:
            # The spinner would draw over the log.
            self.progress.shown = False
            LOGGER.addHandler(logging.StreamHandler())
            LOGGER.setLevel(logging.DEBUG)

    def cluster(self, hostfile: Path | None, where: ClusterOptions, default_hosts: str) -> Cluster:
        if hostfile and where.hosts is not None:
            raise InputError("give a hostfile or --hosts, not both")
        backend = where.backend.lower() if where.backend else None
        flags = LaunchFlags(
            where.starting_port, where.connections_per_ip, backend, tuple(where.env or ())
        )
        arguments = [str(hostfile)] if hostfile else ["--hosts", where.hosts] if where.hosts else []
        arguments += ["--backend", backend] if backend else []
        arguments += ["--starting-port", str(flags.starting_port)] * (
            flags.starting_port != DEFAULT_PORT
        )
        arguments += ["--connections-per-ip", str(flags.connections_per_ip)] * (
            flags.connections_per_ip > 1
        )
        arguments += ["--python", self._access.python] if self._access.python else []
        arguments += ["-F", str(self._access.ssh_config)] if self._access.ssh_config else []
        self.evidence.cluster_arguments = tuple(arguments)
        if hostfile is None:
            return cluster_of_hosts(default_hosts if where.hosts is None else where.hosts, flags)
        self.document = read_document(str(hostfile))
        return parse_cluster(self.document, str(hostfile), flags)

    @contextmanager
    def fleet(self, cluster: Cluster) -> Iterator[Fleet]:
        """After Ctrl-C or a bug the nodes are cleaned up, and what was gathered is reported."""
        self.evidence.cluster = without_secret_envs(cluster)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
        fleet = Fleet(cluster.hosts, self._reach(), self.evidence)
        try:
            with fleet:
                yield fleet
        except InputError:
            raise
        except (KeyboardInterrupt, typer.Abort):
            self._cut_short(fleet, INTERRUPTED, "it was interrupted")
        except Exception as error:
            self._cut_short(fleet, INTERNAL, f"collecting failed with {describe_bug(error)}")
        finally:
            self.progress.clear()

    def _cut_short(self, fleet: Fleet, check: str, reason: str) -> None:
        """What failed after we hung up is our doing, and no node's fault."""
        self.evidence = replace(self.evidence, captures=fleet.captures_at_close)
        self.evidence.skip(check, reason, vital=True)

    def _reach(self) -> Access:
        given = self._access
        if given.ask_pass and given.ssh not in (None, SshClient.paramiko):
            raise InputError("--ask-pass works only with --ssh paramiko")
        try:
            password = getpass.getpass("Password for every node: ") if given.ask_pass else None
        except EOFError as error:
            raise InputError("--ask-pass got no password") from error
        config = str(given.ssh_config) if given.ssh_config else None
        return Access(
            SshOptions(config, given.timeout, password),
            use_paramiko=given.ask_pass or given.ssh is SshClient.paramiko,
            python=given.python,
            sudo=given.sudo,
        )
