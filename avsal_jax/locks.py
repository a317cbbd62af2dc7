"""Locks between processes, which a killed process does not keep."""

import contextlib
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

import filelock

LEASE_SECONDS = 20.0
Busy = filelock.Timeout


def _system_lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path, fallback_to_soft=False, thread_local=False)


@contextlib.contextmanager
def held(path: Path, wait: bool = True) -> Iterator[None]:
    """Holds the lock at `path`. Without `wait`, raises `Busy` if a live process has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hold: contextlib.AbstractContextManager
    try:
        hold = _system_lock(path).acquire(blocking=wait)
    except Busy:
        raise
    except OSError:
        # Lustre and some NFS mounts have no flock. A lease runs out unless its holder renews it.
        lease = filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
        hold = lease.acquire(timeout=-1 if wait else 1.25 * LEASE_SECONDS)
    with hold:
        yield


def mark_in_use(folder: Path, user: object) -> None:
    """Makes `in_use(folder)` true, wherever the folder moves, for as long as `user` lives."""
    with contextlib.suppress(OSError):  # The folder may be read-only, or have no flock.
        path = folder / ".readers" / uuid.uuid4().hex
        lock = _system_lock(path)
        lock.acquire()
        weakref.finalize(user, path.unlink, missing_ok=True)
        weakref.finalize(user, lock.release)


def in_use(folder: Path) -> bool:
    for path in folder.glob(".readers/*"):
        try:
            with _system_lock(path).acquire(blocking=False):
                pass
        except Busy:
            return True
        except OSError:
            continue
    return False
