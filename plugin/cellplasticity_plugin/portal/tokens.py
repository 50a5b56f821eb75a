"""The portal's token file. It stores only hashes, so reading it does not grant access."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.atomic import write_atomically
from cellplasticity.io.filesystem.locks import acquire_file_lock


@dataclass(frozen=True)
class User:
    name: str
    admin: bool = False
    groups: tuple[str, ...] = ()


_USERS_ADAPTER = TypeAdapter(dict[str, User])


def _hash_token(token: str) -> str:
    # Tokens are 256 random bits, so a fast hash is enough.
    return hashlib.sha256(token.encode()).hexdigest()


class TokenFile:
    """Reads the file on every call, so that issuing or revoking a token takes effect immediately."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _read_users(self) -> dict[str, User]:
        try:
            return _USERS_ADAPTER.validate_json(self.path.read_bytes(), strict=True)
        except (OSError, ValueError) as error:
            # A ValidationError quotes the file's content, and users who have not signed in see this message.
            reason = error.strerror if isinstance(error, OSError) else "it is not a token file"
            raise InputError(
                f"Could not read the token file {self.path} ({reason}). "
                "Make one with `cellplasticity tokens FILE NAME`."
            ) from error

    @contextmanager
    def _edit_users(self) -> Iterator[dict[str, User]]:
        with acquire_file_lock(Path(f"{self.path}.lock")):
            users = self._read_users() if self.path.exists() else {}
            yield users
            with write_atomically(self.path) as temporary_path:
                temporary_path.chmod(0o600)
                temporary_path.write_bytes(_USERS_ADAPTER.dump_json(users, indent=1))

    def list_users(self) -> list[User]:
        return list(self._read_users().values())

    def find_user(self, token: str) -> User | None:
        return self._read_users().get(_hash_token(token))

    def issue_token(self, user: User) -> str:
        """Return a new token for `user`, replacing any previous token."""
        if not user.name or user.name != user.name.strip() or not user.name.isprintable() or len(user.name) > 64:
            raise InputError(
                f"{user.name!r} is not a valid user name. Use 1 to 64 printable characters, without surrounding spaces."
            )
        token = secrets.token_urlsafe(32)
        with self._edit_users() as users:
            for digest in [digest for digest in users if users[digest].name == user.name]:
                del users[digest]
            users[_hash_token(token)] = user
        return token

    def update_user(self, user: User) -> None:
        """Replace the groups and rights of the user named `user.name`, whose token stays valid."""
        with self._edit_users() as users:
            users |= dict.fromkeys(self._list_digests(users, user.name), user)

    def revoke_token(self, name: str) -> None:
        with self._edit_users() as users:
            for digest in self._list_digests(users, name):
                del users[digest]

    def _list_digests(self, users: dict[str, User], name: str) -> list[str]:
        """Return the token hashes of the user `name`, or raise InputError if there are none."""
        if digests := [digest for digest, user in users.items() if user.name == name]:
            return digests
        names = [user.name for user in users.values()]
        raise InputError(f"{name!r} has no token in {self.path}. Its users are {format_names(names)}.")
