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
from ringdoctor.cli.launched import LaunchedJob
from ringdoctor.cli.options import AccessOptions, ClusterOptions, OutputOptions, SshClient
from ringdoctor.cli.progress import Progress
from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster, read_document
from ringdoctor.cluster.model import DEFAULT_PORT, LOOPBACK, Cluster
from ringdoctor.errors import InputError, describe_bug
from ringdoctor.evidence import SKIP, VITAL_SKIP
from ringdoctor.examine.exo_nodes import other_hosts
from ringdoctor.inputs.content import without_secret_envs
from ringdoctor.isolation import INTERNAL, INTERRUPTED
from ringdoctor.remote.early_fleet import EarlyFleet
from ringdoctor.remote.fleet import Access, Fleet
from ringdoctor.remote.request_log import LOGGER
from ringdoctor.sources.exo import EXO_LOGIN
from ringdoctor.transport.base import SshOptions

# Each node takes three pipes, and macOS starts a process with a limit of 256.
_OPEN_FILES = 10240
_KEPT_OF_A_SEARCH = (EXO_LOGIN.name(), SKIP, VITAL_SKIP)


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
        # The cluster of the last fleet, with the nodes that exo led to.
        self.examined: Cluster
        self._access = access
        # The user's flags, if one node at most was named.
        self._flags_for_more: LaunchFlags | None = None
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
        self._keep_arguments(hostfile, where.hosts, flags)
        if hostfile is None:
            self._flags_for_more = None if "," in (where.hosts or "") else flags
            return cluster_of_hosts(default_hosts if where.hosts is None else where.hosts, flags)
        self.document = read_document(str(hostfile))
        return parse_cluster(self.document, str(hostfile), flags)

    def launched(self, job: LaunchedJob) -> Cluster:
        """In place of `cluster`, for an mlx.launch command."""
        if job.start.starts_with_python and not self._access.python:
            # The agent falls back on others, which the job's own programs never do.
            self._access = self._access._replace(python=job.start.words[0])
        known, hostfile = job.flags, job.flags.hostfile
        flags = LaunchFlags(known.starting_port, known.connections_per_ip, known.backend)
        hosts = ",".join(member.host for member in job.cluster.members)
        self._keep_arguments(Path(hostfile) if hostfile else None, hosts, flags)
        self.document = read_document(hostfile) if hostfile else None
        return job.cluster

    def _keep_arguments(self, hostfile: Path | None, hosts: str | None, flags: LaunchFlags) -> None:
        arguments = [str(hostfile)] if hostfile else ["--hosts", hosts] if hosts else []
        arguments += ["--backend", flags.backend] if flags.backend else []
        if flags.starting_port != DEFAULT_PORT:
            arguments += ["--starting-port", str(flags.starting_port)]
        if flags.connections_per_ip > 1:
            arguments += ["--connections-per-ip", str(flags.connections_per_ip)]
        arguments += ["--python", self._access.python] if self._access.python else []
        arguments += ["-F", str(self._access.ssh_config)] if self._access.ssh_config else []
        self.evidence.cluster_arguments = tuple(arguments)

    @contextmanager
    def fleet(self, cluster: Cluster, *, follow_exo: bool = False) -> Iterator[Fleet]:
        """After Ctrl-C or a bug the nodes are cleaned up, and what was gathered is reported.

        With `follow_exo`, a lone node that runs exo brings the rest of its cluster along.
        """
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
        fleet = self._fleet_of(cluster, self._reach())
        try:
            with fleet:
                wider = self._exo_cluster(fleet) if follow_exo else None
                if wider is None:
                    yield fleet
                    return
            # The first node starts afresh with the others, so that all are seen at one moment.
            self.evidence.captures[:] = [
                capture
                for capture in self.evidence.captures
                if capture.host not in cluster.hosts or capture.source in _KEPT_OF_A_SEARCH
            ]
            fleet = self._fleet_of(wider, fleet.access)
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

    def _fleet_of(self, cluster: Cluster, access: Access) -> EarlyFleet:
        self.examined, self.evidence.cluster = cluster, without_secret_envs(cluster)
        return EarlyFleet(cluster.hosts, access, self.evidence)

    def _exo_cluster(self, fleet: EarlyFleet) -> Cluster | None:
        if self._flags_for_more is None or len(fleet.hosts) > 1:
            return None
        self.progress.say(f"Reaching {fleet.hosts[0]}")
        fleet.connect_early()
        others = [h for n in fleet.nodes for h in other_hosts(n, fleet.access, self.progress.say)]
        if not others:
            return None
        cluster = cluster_of_hosts(",".join([*fleet.hosts, *others]), self._flags_for_more)
        # The way in over SSH need not be the way that the ranks take.
        return replace(cluster, members=tuple(replace(m, addresses=()) for m in cluster.members))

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
