"""How a process that runs jobs is set up. It loads nothing heavy, so that an idle worker costs little."""

import ctypes
import gc
import os
import platform
import signal
import threading
import time
import warnings
from functools import cache

import loky
import psutil
from threadpoolctl import threadpool_limits

# Threaded linear algebra sums in an order that varies, which would change the last bits.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# By default glibc hands large freed arrays straight back to the system, and the next one faults its pages in
# again. That makes a fit 12 % slower, and 2.7 times as slow with Dask's settings.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MOST_BYTES_KEPT = 128 << 20
_LARGEST_ARRAY_KEPT = 32 << 20  # glibc allows no more

# loky renews a worker whose memory has grown, which loses nothing.
warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs were given")


def local_pool(count: int) -> loky.ProcessPoolExecutor:
    """Worker processes that are prepared for jobs, and that end when this one does."""
    parent = (os.getpid(), gc.get_threshold())
    return loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=parent, env=ONE_THREAD)


@cache
def prepare_for_jobs() -> None:
    os.environ.update(ONE_THREAD)  # for libraries that a job has yet to load
    threadpool_limits(1)
    if _GLIBC:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _MOST_BYTES_KEPT)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGEST_ARRAY_KEPT)


def return_free_memory() -> None:
    """Give the system back what Arrow and the C library have kept for later."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _start_worker(pid: int, garbage_thresholds: tuple[int, int, int]) -> None:
    """Collect garbage as the parent does, leave Ctrl-C to it, and end when it does, even if it is killed."""
    prepare_for_jobs()
    gc.set_threshold(*garbage_thresholds)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow() -> None:
        try:
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        finally:
            os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
