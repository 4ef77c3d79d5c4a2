"""Connects this process to the others of a run, through JAX's coordinator."""

import errno
import ipaddress
import logging
import os
import socket

import jax
from jax._src.distributed import global_state

from issnet_jax.base.errors import TransientError, UserError, get_first_line

log = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT_SECONDS = 30  # after which JAX considers a process dead and aborts the others


def connect_processes(
    cluster: str | None,
    coordinator: str | None,
    process_count: int | None,
    process_id: int | None,
) -> None:
    """Initializes `jax.distributed`.

    Args:
        cluster: "auto" or "slurm", to let JAX detect the other arguments; or None.
        coordinator: HOST:PORT, at which the process with `process_id` 0 listens.
        process_count: The number of processes.
        process_id: The id of this one. On a TPU slice, `jax.process_index()` can differ from it.
    """
    jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
    # Given an address, JAX would still query a cloud's metadata server, and bind all interfaces.
    method = "deactivate" if coordinator else None if cluster == "auto" else cluster
    bind_address = _select_bind_address(coordinator) if coordinator and process_id == 0 else None
    try:
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_id,
            cluster_detection_method=method,
            coordinator_bind_address=bind_address,
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
        )
    except (KeyError, ValueError) as error:
        raise UserError(
            f"--distributed={cluster} found no cluster ({error!r}). Start the command on a TPU pod "
            "or with srun, or give --coordinator, --processes and --process instead."
        ) from error
    except (RuntimeError, OSError) as error:  # of name resolution, metadata or the connection
        reason = get_first_line(error)
        raise TransientError(f"Cannot connect to the other processes: {reason}.") from error


def is_coordinator() -> bool:
    """Returns whether this process hosts the coordinator, for which JAX has no public query."""
    return global_state.service is not None


def _select_bind_address(coordinator: str) -> str:
    """Returns the address to bind for `coordinator`, after a test: JAX crashes if binding fails."""
    if override := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return override
    host, _, port = coordinator.rpartition(":")
    host_name = host.strip("[]")  # an IPv6 address is in brackets
    try:
        family, *_, address = socket.getaddrinfo(host_name, port, type=socket.SOCK_STREAM)[0]
    except socket.gaierror as error:
        raise TransientError(f"--coordinator: cannot resolve {host}: {error.strerror}.") from error
    try:
        socket.create_server(address, family=family).close()
    except OSError as error:
        error_class = TransientError if error.errno == errno.EADDRINUSE else UserError
        raise error_class(
            f"--coordinator: process 0 cannot listen at {coordinator}: "
            f"{os.strerror(error.errno or 0)}. Give a free port, and an address of its own host."
        ) from error
    resolved = str(address[0])
    if ipaddress.ip_address(resolved).is_loopback and host_name not in (resolved, "localhost"):
        log.warning(
            f"Warning: {host} resolves to {resolved} on this host, so other hosts cannot reach the "
            "coordinator. Give --coordinator an IP address."
        )
    return coordinator
