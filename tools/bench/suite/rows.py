"""The table of peers: what is timed, on which systems with which settings, and to what end."""

from dataclasses import dataclass

from peers.celery_queue import CELERY
from peers.cupy_option import CUPY, CUPY_KERNEL
from peers.stores import POSTGRES, REDIS, REDIS_PYTORCH, VALKEY
from peers.triton_server import TRITON
from suite import works
from suite.disk import DISK
from suite.queues import KERNQ
from suite.setup import Settings, core_count
from suite.targets import Target, times

SYSTEMS = {
    "kernq": KERNQ,
    "A": REDIS_PYTORCH,
    "B": CELERY,
    "C": REDIS,
    "D": TRITON,
    "valkey": VALKEY,
    "postgres": POSTGRES,
    "cupy": CUPY,
    "kernel": CUPY_KERNEL,
    "disk": DISK,
}


@dataclass(frozen=True)
class Row:
    name: str
    work: works.Work
    peers: dict[str, Settings]
    targets: tuple[Target, ...]
    is_lone: bool = False
    length: float = 1  # of its runs, as a share of the usual
    is_for_cpu: bool = False  # its targets are, and with a GPU it runs only when asked for

    @property
    def systems(self) -> dict[str, Settings]:
        return {"kernq": {}} | self.peers


# The peers' settings come from a short search with --set: on 16 cores with an H100, and for the
# no-op rows on 2 cores.


def clients(workers: int, producers: int, window: int, **others: int) -> Settings:
    """`window` is the jobs in flight over all producers."""
    return {"workers": workers, "producers": producers, "window": window} | others


def redis(
    workers: int, producers: int, window: int, batch: int, chunk: int, *, io_threads: int = 1
) -> Settings:
    threads = min(io_threads, max(core_count() // 4, 1))
    return clients(
        workers, producers, window, batch=batch, chunk=chunk, io_threads=threads, groups=0
    )


def cores(most: int) -> int:
    """For PyTorch workers, each of which keeps a core busy."""
    return min(most, core_count())


def noop_row(input_bytes: int, streams: Settings, postgres: Settings) -> Row:
    peers = {"C": streams, "valkey": streams, "postgres": postgres}
    work, targets = works.noop(input_bytes), (times(2, *peers),)
    return Row(f"noop-{input_bytes}", work, peers | {"disk": {}}, targets, is_for_cpu=True)


BUSY = Target("share of the device's time", 0.95, figure="device_busy")
LONE_REDIS = redis(1, 1, 1, 1, 1)
ROWS = (
    Row(
        "score",
        works.SCORE,
        {
            "A": redis(cores(6), 48, 16384, 1024, 256, io_threads=4),
            "B": clients(cores(16), cores(8), 256),
            "C": redis(8, 64, 16384, 1024, 256),
            "D": clients(cores(4), cores(6), 768, batch=128),
            "disk": {},
        },
        (times(10, "A"), times(2, "C"), Target("jobs/s", 1e6)),
    ),
    Row(
        "lone",
        works.SCORE,
        {
            "A": LONE_REDIS,
            "B": clients(1, 1, 1),
            "C": LONE_REDIS,
            "D": clients(1, 1, 1, batch=1),
            "disk": {},
        },
        (
            Target("p50 over A's", 0.5, ("A",), "p50_us", "p50_us", is_ceiling=True),
            Target("p99 over A's p50", 1, ("A",), "p99_us", "p50_us", is_ceiling=True),
        ),
        is_lone=True,
        length=1 / 3,
    ),
    Row(
        "logmel",
        works.LOGMEL,
        {
            "A": redis(cores(12), 24, 512, 32, 8, io_threads=4),
            "D": clients(cores(4), cores(6), 192, batch=32),
            "disk": {},
        },
        (times(3, "A"), times(0.7, "disk")),
    ),
    Row(
        "resnet",
        works.RESNET,
        {
            "A": redis(cores(12), 24, 512, 16, 4, io_threads=4),
            "D": clients(cores(4), cores(6), 192, batch=32),
            "disk": {},
        },
        (times(3, "A"), times(0.7, "disk")),
    ),
    Row(
        "gru",
        works.GRU,
        {"A": redis(cores(4), 40, 16384, 1024, 256), "disk": {}},
        (times(10, "A"),),
    ),
    Row(
        "stream",
        works.ONE_STREAM,
        {"A": redis(1, 1, 1024, 256, 256)},
        (Target("steps/s", 20_000),),
        length=1 / 3,
    ),
    Row(
        "option",
        works.OPTION,
        {"cupy": {"batch": 8192}, "kernel": {"batch": 8192}},
        (times(1, "cupy"),),
        length=2 / 3,
    ),
    Row(
        "option-ops",
        works.OPTION_OPS,
        {"cupy": {"batch": 512}, "kernel": {"batch": 8192}},
        (BUSY, times(1, "cupy")),
        length=2 / 3,
    ),
    Row(
        "option-kernel",
        works.OPTION_KERNEL,
        {"kernel": {"batch": 8192}},
        (BUSY, times(1, "kernel")),
        length=2 / 3,
    ),
    noop_row(256, redis(8, 32, 16384, 1024, 256), clients(2, 4, 8192, batch=2048, chunk=1024)),
    noop_row(4096, redis(8, 32, 16384, 256, 64), clients(2, 1, 8192, batch=2048, chunk=128)),
)
