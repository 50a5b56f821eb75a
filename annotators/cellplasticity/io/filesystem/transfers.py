"""Reading from a URL with timeouts, retries and resumption: over HTTP with requests, and otherwise with fsspec."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from http import HTTPStatus
from typing import Any, BinaryIO, NamedTuple

from tqdm import tqdm

from cellplasticity.lazy_modules import requests, urllib3

TIMEOUT_SECONDS, _MAX_STALLED_SECONDS = 60.0, 120.0
RETRY_DELAYS_SECONDS = (0.1, 0.3, 1, 3, 6)
_HTTP_CHUNK_BYTES, _FSSPEC_CHUNK_BYTES = 2**16, 2**24
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_NO_ANSWER, _NOT_FOUND, _DENIED = "no answer from the server", "there is no such file", "access is denied"
_CUT_OFF = "the connection broke off"


class TransferError(Exception):
    """A failed transfer. The message gives the cause without the URL, which may contain a secret."""

    def __init__(self, reason: str, is_transient: bool = False) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


class RemoteVersion(NamedTuple):
    """A version of a remote file. `validator` is its ETag and modification time, or empty if the server has neither."""

    size: int | None
    validator: str

    @property
    def is_identifiable(self) -> bool:
        return self.size is not None and bool(self.validator)


class _Stream(NamedTuple):
    version: RemoteVersion
    # The offset of the first chunk. It is 0 if the server ignores ranges.
    start: int
    chunks: Iterator[bytes]


def is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def fetch_version(url: str) -> RemoteVersion:
    """Return the current version. It requests one byte, because a URL that is signed for GET refuses HEAD."""

    def request_version() -> RemoteVersion:
        with _open_stream(url, 0, 1) as stream:
            return stream.version

    return call_with_retries(request_version)


def download_to_file(url: str, file: BinaryIO, label: str) -> RemoteVersion:
    """Write one complete version of `url` to the empty `file`. A terminal shows a progress bar named `label`."""
    version = RemoteVersion(None, "")

    def continue_download() -> RemoteVersion:
        nonlocal version
        with _open_stream(url, file.tell() if version.is_identifiable else 0) as stream:
            if stream.start and (stream.version, stream.start) != (version, file.tell()):
                version = RemoteVersion(None, "")
                raise TransferError("it changed during the download", is_transient=True)
            version = stream.version
            file.truncate(file.seek(stream.start))
            bar.total = version.size
            for chunk in stream.chunks:
                file.write(chunk)
                bar.update(file.tell() - bar.n)
        if version.size not in (None, file.tell()):
            raise TransferError(_CUT_OFF, is_transient=True)
        return version

    with tqdm(desc=f"Downloading {label}", unit="B", unit_scale=True, delay=1, leave=False, disable=None) as bar:
        return call_with_retries(continue_download, get_progress=file.tell)


def call_with_retries[T](action: Callable[[], T], get_progress: Callable[[], int] = lambda: 0) -> T:
    """Call `action` again after each transient TransferError.

    It gives up after `RETRY_DELAYS_SECONDS`, or `_MAX_STALLED_SECONDS`, without a new maximum of `get_progress`.
    """
    max_progress, delays, start_time = 0, iter(RETRY_DELAYS_SECONDS), time.monotonic()
    while True:
        try:
            return action()
        except TransferError as error:
            if get_progress() > max_progress:
                max_progress, delays, start_time = get_progress(), iter(RETRY_DELAYS_SECONDS), time.monotonic()
            delay = next(delays, None)
            if not error.is_transient or delay is None or time.monotonic() - start_time > _MAX_STALLED_SECONDS:
                raise
            time.sleep(delay)


def _open_stream(url: str, start: int, stop: int | None = None) -> AbstractContextManager[_Stream]:
    return _open_http_stream(url, start, stop) if is_http_url(url) else _open_fsspec_stream(url, start)


@contextmanager
def _open_http_stream(url: str, start: int, stop: int | None) -> Iterator[_Stream]:
    headers = {"Accept-Encoding": "identity"}
    if start or stop:
        headers["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if not response.ok:
                raise _make_status_error(response.status_code)
            content_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
            offset, size = content_range.groups() if content_range else (0, response.headers.get("Content-Length", ""))
            # The size of a compressed response is not that of the file.
            is_size_known = size.isdecimal() and response.headers.get("Content-Encoding", "identity") == "identity"
            validator = "".join(response.headers.get(name, "") for name in ("ETag", "Last-Modified"))
            version = RemoteVersion(int(size) if is_size_known else None, validator)
            yield _Stream(version, int(offset), response.iter_content(_HTTP_CHUNK_BYTES))
    except requests.exceptions.ProxyError as error:
        raise TransferError("the proxy in HTTPS_PROXY or HTTP_PROXY does not connect to it", True) from error
    except requests.exceptions.SSLError as error:
        if "CERTIFICATE" not in str(error):
            raise TransferError(_CUT_OFF, is_transient=True) from error
        raise TransferError("its certificate is not trusted; REQUESTS_CA_BUNDLE can name its authority") from error
    except requests.exceptions.ChunkedEncodingError as error:
        raise TransferError(_CUT_OFF, is_transient=True) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        # Before any data, a refusal or an unknown host means a wrong address or no network, so fail at once.
        reason = getattr(next(iter(error.args), None), "reason", None)
        is_unreachable = isinstance(reason, urllib3.exceptions.NewConnectionError)
        raise TransferError(_NO_ANSWER, is_transient=start > 0 or not is_unreachable) from error
    except requests.RequestException as error:
        raise TransferError(f"the request failed with {type(error).__name__}") from error


def _make_status_error(status: int) -> TransferError:
    reasons = {401: _DENIED, 403: f"{_DENIED}, or its signature has expired", 404: _NOT_FOUND, 410: _NOT_FOUND}
    default_reason = "the server is unavailable" if status in _TRANSIENT_STATUSES else "the server refused the request"
    reason = "it is empty" if status == HTTPStatus.RANGE_NOT_SATISFIABLE else reasons.get(status, default_reason)
    return TransferError(f"HTTP {status}: {reason}", status in _TRANSIENT_STATUSES)


@contextmanager
def _open_fsspec_stream(url: str, start: int) -> Iterator[_Stream]:
    def get_version() -> RemoteVersion:
        if (info := call_filesystem(url, "info"))["type"] != "file":
            raise TransferError("it is a directory")
        keys = ("ETag", "etag", "LastModified", "mtime")
        return RemoteVersion(info["size"], "".join(str(info.get(key) or "") for key in keys))

    def iter_chunks() -> Iterator[bytes]:
        for offset in range(start, size := version.size or 0, _FSSPEC_CHUNK_BYTES):
            yield call_filesystem(url, "cat_file", start=offset, end=min(offset + _FSSPEC_CHUNK_BYTES, size))
        if get_version() != version:
            raise TransferError("it changed during the download", is_transient=True)

    yield _Stream(version := get_version(), start, iter_chunks())


def call_filesystem(url: str, method: str, **arguments: Any) -> Any:
    """Call fsspec's `method` on `url` once, or raise TransferError. Without credentials, S3 is read anonymously.

    It blocks on fsspec's I/O thread, so the caller must not hold h5py's lock, which that thread's garbage collection
    may need.
    """
    from botocore.exceptions import NoCredentialsError
    from fsspec import url_to_fs

    def call_method(**options: Any) -> Any:
        if url.startswith("s3://"):
            timeouts = dict.fromkeys(("connect_timeout", "read_timeout"), TIMEOUT_SECONDS)
            options["config_kwargs"] = {**timeouts, "retries": {"total_max_attempts": 1}}
        filesystem, path = url_to_fs(url, use_listings_cache=False, **options)
        filesystem.retries = 1  # `call_with_retries` would multiply them.
        return getattr(filesystem, method)(path, **arguments)

    denied_reason = _DENIED
    try:
        try:
            return call_method()
        except NoCredentialsError:
            denied_reason = f"{_DENIED}, and no AWS credentials were found"
            return call_method(anon=True)
    except FileNotFoundError as error:
        raise TransferError(_NOT_FOUND) from error
    except PermissionError as error:
        raise TransferError(denied_reason) from error
    except (ImportError, ValueError) as error:
        raise TransferError(f"the address is not supported: {error}") from error
    except Exception as error:  # each protocol's client has its own exception types
        raise TransferError(f"the request failed: {error}", is_transient=True) from error
