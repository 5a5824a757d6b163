"""Reading files that may be absent, huge, or not files at all; and writing one whole."""

import mmap
import os
import stat
import sys
import tempfile

from envdoctor.base.errors import DoctorError
from envdoctor.base.text import as_seen, decode

TEXT_LIMIT = 32 << 20
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def read_bytes(path: str, limit: int = TEXT_LIMIT) -> bytes:
    """At most `limit` bytes of a regular file. Raises OSError, and never blocks on a pipe."""
    descriptor, size = _open_regular(path)
    # Files of /proc and /sys give no size, or a made-up one.
    left, blocks = min(limit, max(size, 1 << 20)), []
    try:
        while left and (block := os.read(descriptor, min(left, max(size, 1 << 14)))):
            blocks.append(block)
            left -= len(block)
    finally:
        os.close(descriptor)
    return b"".join(blocks)


def mapped(path: str) -> mmap.mmap:
    """A regular file's bytes, read as they are used. Raises OSError, or EOFError if it is empty."""
    descriptor, size = _open_regular(path)
    try:
        if not size:
            raise EOFError(path)
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)  # which has its own descriptor
    finally:
        os.close(descriptor)


def _open_regular(path: str) -> tuple[int, int]:
    descriptor = os.open(path, _READING)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "Not a regular file", path)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor, status.st_size


def read_text(path: str, limit: int = TEXT_LIMIT) -> str:
    """A file's text, or "" where it cannot be read."""
    try:
        return decode(read_bytes(path, limit))
    except (OSError, ValueError):
        return ""


def read_named_file(path: str, what: str, limit: int, if_absent: str = "") -> str:
    """The text of a file that the user named. `if_absent` is added to the error for that case."""
    try:
        content = read_bytes(path, limit + 1)
    except OSError as error:
        hint = if_absent if isinstance(error, FileNotFoundError) else ""
        raise DoctorError(f"cannot read the {what} {path}: {error.strerror}{hint}") from None
    if len(content) > limit:
        size = f"{limit >> 20} MB" if limit >> 20 else f"{limit >> 10} KB"
        raise DoctorError(f"{path} is larger than {size}, the limit for a {what}")
    return as_seen(decode(content))


def file_digest(path: str, algorithm: str = "sha256") -> bytes:
    import hashlib  # it loads OpenSSL, which a quick check does without

    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.digest()


def list_folder(path: str) -> list[str]:
    """A folder's names in order, or none where it cannot be read."""
    try:
        return sorted(os.listdir(path))
    except (OSError, ValueError):
        return []


def key_values(text: str, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip().strip('"') for key, found, value in pairs if found}


def write_whole(path: str, text: str) -> None:
    """An existing file is replaced whole or not at all, so a reader never sees half of one."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
            with open(path, "w", encoding="utf-8") as device:
                device.write(text)
            return
        target = os.path.realpath(path)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as folder:
            with open(os.path.join(folder, "new"), "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(file.name, target)
    except OSError as error:
        raise DoctorError(f"cannot write {path}: {error.strerror}") from None


def require_writable(path: str) -> None:
    """Asked before a long run, whose result would otherwise be lost."""
    is_device = os.path.exists(path) and not os.path.isfile(path)
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise DoctorError(f"cannot write {path}: it is a folder")
    if not (is_device or (os.path.isdir(folder) and os.access(folder, os.W_OK))):
        raise DoctorError(f"cannot write {path}: {folder} is not a folder that you can write to")


def try_lock(descriptor: int) -> bool:
    """False when another process holds it. The system lets go when this process ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # NFS cannot lock a folder, and Lustre may be mounted without locks
        pass
    return True
