"""Identify the operating-system account at the other end of a local TCP connection."""

import os
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

# Linux socket tables, by address length in bytes. Column indices start at the local address.
_SOCKET_TABLES = {4: Path("/proc/net/tcp"), 16: Path("/proc/net/tcp6")}
_UID_COLUMN, _INODE_COLUMN = 6, 8


def can_identify_peers() -> bool:
    """Return whether the platform reveals the UID of local TCP peers, as Linux does."""
    with (
        suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        return _find_peer_uid(connection) is not None
    return False


def is_same_user(connection: socket.socket) -> bool:
    """Return whether the peer of `connection` runs under this process's account.

    Where peer UIDs are unavailable, only ancestors of this process, such as a gateway, are recognized.
    """
    with suppress(OSError):
        if (peer_uid := _find_peer_uid(connection)) is not None:
            return peer_uid == os.geteuid()
    with suppress(OSError, psutil.Error):
        endpoints, process = (connection.getpeername()[:2], connection.getsockname()[:2]), psutil.Process()
        for parent in (parent for parent in process.parents() if parent.username() == process.username()):
            if any(
                (tuple(parent_connection.laddr), tuple(parent_connection.raddr)) == endpoints
                for parent_connection in parent.net_connections("tcp")
            ):
                return True
    return False


def _find_peer_uid(connection: socket.socket) -> int | None:
    """Return the UID of the peer socket, or None if it is remote or closed."""
    endpoints = [(ip_address(host), port) for host, port, *_ in (connection.getpeername(), connection.getsockname())]
    native_addresses = [((getattr(host, "ipv4_mapped", None) or host).packed, port) for host, port in endpoints]
    mapped_addresses = [(host.rjust(6, b"\xff").rjust(16, b"\0"), port) for host, port in native_addresses]
    # Search twice, because a row may be skipped if the table changes while it is read.
    for pair in (native_addresses, mapped_addresses) * 2:
        address_columns = " ".join(_format_proc_address(*endpoint) for endpoint in pair)
        with _SOCKET_TABLES[len(pair[0][0])].open() as table:
            for columns in (row.split()[1:] for row in table if address_columns in row):
                # A closed socket has inode 0 and is reported with UID 0.
                return int(columns[_UID_COLUMN]) if int(columns[_INODE_COLUMN]) else None
    return None


def _format_proc_address(host: bytes, port: int) -> str:
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", host)) + f":{port:04X}"
