"""Running a stream's producer beside its consumer."""

import collections
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def ahead[T](items: Iterable[T], count: int) -> Generator[T]:
    """Yields `items`, of which another thread prepares up to `count` in advance."""
    iterator = iter(items)
    done: Any = object()
    worker = ThreadPoolExecutor(1)
    try:
        pending = collections.deque(worker.submit(next, iterator, done) for _ in range(count))
        while (item := pending.popleft().result()) is not done:
            pending.append(worker.submit(next, iterator, done))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
