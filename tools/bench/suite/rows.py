"""The table of peers: what is timed, on which systems with which settings, and to what end."""

from dataclasses import dataclass

from peers.celery_queue import CELERY
from peers.cupy_option import CUPY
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


def python(workers: int, producers: int, window: int, **others: int) -> Settings:
    """`window` is the jobs in flight over all producers."""
    return {
        "workers": min(workers, core_count()),
        "producers": producers,
        "window": window,
    } | others


def store(workers: int, producers: int, window: int, batch: int, chunk: int) -> Settings:
    return python(workers, producers, window, batch=batch, chunk=chunk)


def redis(*sizes: int, io_threads: int = 1) -> Settings:
    threads = min(io_threads, max(core_count() // 2, 1))
    return store(*sizes) | {"io_threads": threads, "groups": 0}


def noop_row(name: str, input_bytes: int, chunk: int) -> Row:
    sizes = (2, 4, 16 * chunk, 4 * chunk, chunk)
    peers = {"C": redis(*sizes), "valkey": redis(*sizes), "postgres": store(*sizes)}
    targets = (times(2, *peers),)
    return Row(name, works.noop(input_bytes), peers | {"disk": {}}, targets, is_for_cpu=True)


LONE_REDIS = redis(1, 1, 1, 1, 1)
ROWS = (
    Row(
        "score",
        works.SCORE,
        {
            "A": redis(4, 4, 8192, 1024, 256),
            "B": python(6, 6, 384),
            "C": redis(2, 4, 8192, 1024, 256),
            "D": python(4, 6, 768, batch=128),
            "disk": {},
        },
        (times(10, "A"), times(2, "C"), Target("jobs/s", 1e6)),
    ),
    Row(
        "lone",
        works.SCORE,
        {"A": LONE_REDIS, "B": python(1, 1, 1), "C": LONE_REDIS, "D": python(1, 1, 1, batch=1)},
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
        {"A": redis(4, 4, 256, 32, 8), "D": python(4, 6, 192, batch=32), "disk": {}},
        (times(3, "A"), times(0.7, "disk")),
    ),
    Row(
        "resnet",
        works.RESNET,
        {"A": redis(4, 4, 128, 16, 4), "D": python(4, 6, 192, batch=32), "disk": {}},
        (times(3, "A"), times(0.7, "disk")),
    ),
    Row("gru", works.GRU, {"A": redis(4, 4, 8192, 1024, 256), "disk": {}}, (times(10, "A"),)),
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
        {"cupy": {"batch": 8192}},
        (Target("share of the device's time", 0.95, figure="device_busy"), times(1, "cupy")),
    ),
    noop_row("noop-256", 256, chunk=256),
    noop_row("noop-4096", 4096, chunk=64),
)
