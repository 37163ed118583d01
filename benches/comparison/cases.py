"""What is measured, who is compared with whom, and the targets."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

KIB = 1 << 10
MIB = 1 << 20
LARGEST = 16 * MIB


class Unit(Enum):
    NANOSECONDS = "ns"
    MICROSECONDS = "µs"
    RATE = "M/s"
    BANDWIDTH = "GB/s"

    @property
    def is_time(self) -> bool:
        return self in (Unit.NANOSECONDS, Unit.MICROSECONDS)


class Trial(NamedTuple):
    """A loop of loops/, or of `tagwire perf`, at one size. A round times it once."""

    loop: str
    size: int


@dataclass(frozen=True)
class Case:
    """A trial as a table shows it. Several tables may show the same one."""

    loop: str
    size: int
    unit: Unit
    title: str = ""

    @property
    def trial(self) -> Trial:
        return Trial(self.loop, self.size)

    def figure(self, seconds: float) -> float:
        """The time of one message, in this case's unit."""
        return {
            Unit.NANOSECONDS: seconds * 1e9,
            Unit.MICROSECONDS: seconds * 1e6,
            Unit.RATE: 1e-6 / seconds,
            Unit.BANDWIDTH: self.size * 1e-9 / seconds,
        }[self.unit]


def describe_size(size: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if size >= unit and size % (unit // 2) <= 1:
            return f"{(size - size % 2) / unit:g} {name}" + " + 1" * (size % 2)
    return f"{size} B"


# By contestant and case, the figure of each round.
Figures = dict[str, dict[Case, list[float]]]

NS, US, RATE, GBS = Unit
TAGGED = {
    "latency-8": Case("bounce", 8, NS, "Latency, 8 B"),
    "latency-256": Case("bounce", 256, NS, "Latency, 256 B"),
    "latency-4k": Case("bounce", 4 * KIB, NS, "Latency, 4 KiB"),
    "rate": Case("stream", 8, RATE, "Rate, 8 B"),
    "stream-64k": Case("stream", 64 * KIB, GBS, "Stream, 64 KiB"),
    "stream-4m": Case("stream", 4 * MIB, GBS, "Stream, 4 MiB"),
    "both-64k": Case("both", 64 * KIB, GBS, "Both directions together, 64 KiB"),
    "both-4m": Case("both", 4 * MIB, GBS, "Both directions together, 4 MiB"),
    "single-1m": Case("bounce", MIB, US, "One message at a time, 1 MiB"),
    "single-16m": Case("bounce", 16 * MIB, US, "One message at a time, 16 MiB"),
    "posted": Case("posted", 8, NS, "Latency, 4,096 other receives posted"),
    "shuffled": Case("shuffled", 8, NS, "Latency, to any one of 4,096 receives"),
    "unexpected": Case("unexpected", 8, NS, "Latency, 4,096 other messages waiting"),
    "irregular-72": Case("irregular", 72, NS, "Irregular bursts, up to 72 B"),
    "irregular-4k": Case("irregular", 4 * KIB, NS, "Irregular bursts, up to 4 KiB"),
    "irregular-64k": Case("irregular", 64 * KIB, NS, "Irregular bursts, up to 64 KiB"),
    "neighbours": Case("neighbours", 8, NS, "Latency, to any one of 26 busy neighbours"),
}
COLLECTIVES = {"collective-barrier": Case("barrier", 8, US, "Barrier")} | {
    f"collective-{loop}-{size}": Case(loop, size, US, f"{loop.capitalize()}, {describe_size(size)}")
    for loop in [
        "broadcast",
        "gather",
        "scatter",
        "all-gather",
        "reduce",
        "all-reduce",
        "all-to-all",
    ]
    for size in (8, 512, 8 * KIB, 128 * KIB, 4 * MIB)
}
CASES = TAGGED | COLLECTIVES
CASES |= {
    "active-latency": Case("active-bounce", 8, NS, "Active message's latency, 8 B"),
    "active-rate": Case("active-stream", 8, RATE, "Active messages' rate, 8 B"),
    "remote-write": Case("write", MIB, GBS, "Remote write, 1 MiB"),
    "remote-read": Case("read", MIB, GBS, "Remote read, 1 MiB"),
    "fetch-add": Case("fetch-add", 8, NS, "Fetch-and-add, 8 B"),
    "window-put": Case("put", 8, NS, "MPI_Put and a flush, 8 B"),
    "window-get": Case("get", 8, NS, "MPI_Get and a flush, 8 B"),
    "window-fetch": Case("fetch-op", 8, NS, "MPI_Fetch_and_op and a flush, 8 B"),
}


@dataclass(frozen=True)
class Duel:
    """One of our contestants against the best of its rivals, case by case."""

    title: str
    ours: str
    rivals: tuple[str, ...]
    # Ours over theirs: at most this for a time, and at least this otherwise.
    targets: dict[str, float | None]


PEERS = ("ucx", "psm2", "ofi-shm", "mpi-vader")
# These run the tagged cases and the patterns.
ON_ONE_HOST = (*PEERS, "tw-psm2", "tw-ofi", "tw-mpi")
# The neighbours are endpoints of one process. MPI has one in a process, and so has the vendor's
# PSM2 on shared memory, where an endpoint's id is its process's.
WITHOUT_NEIGHBOURS = ("psm2", "mpi-vader", "tw-mpi")

DUELS = (
    Duel(
        "Tagwire's libpsm2 beside the best peer",
        "tw-psm2",
        PEERS,
        dict.fromkeys(TAGGED)
        | {"latency-8": 0.9, "latency-256": 0.75, "latency-4k": 1, "rate": 1.6}
        | {"stream-64k": 1.6, "stream-4m": 1.3, "shuffled": 0.9},
    ),
    Duel(
        "Completing through psm2_mq_ipeek2 and psm2_mq_test2",
        "tw-peek",
        ("psm2-peek",),
        dict.fromkeys(("latency-8", "rate", "irregular-72")),
    ),
    Duel("With buffers from Tagwire's allocator", "tw-shared", PEERS, {"stream-4m": None}),
    Duel(
        "Active messages and remote memory, each from its own allocator",
        "tw-shared",
        ("ucx-perftest", "ucx-direct"),
        {"active-latency": 1, "active-rate": None, "remote-write": None, "remote-read": None}
        | {"fetch-add": 1},
    ),
    Duel(
        "An atomic on ordinary memory beside an active message's round trip",
        "tw-private",
        ("tw-round-trip",),
        {"fetch-add": 1.2},
    ),
    Duel(
        "The libfabric provider beside the best peer",
        "tw-ofi",
        PEERS,
        dict.fromkeys(TAGGED) | {"shuffled": 0.9},
    ),
    Duel(
        "Open MPI on the provider beside its own vader",
        "tw-mpi",
        ("mpi-vader",),
        dict.fromkeys(TAGGED) | {"latency-8": 0.95, "rate": 1},
    ),
    Duel(
        "Collectives at two ranks, beside Open MPI's own on vader",
        "tw-world",
        ("mpi-collectives",),
        dict.fromkeys(COLLECTIVES, 0.8),
    ),
    Duel(
        "Through the kernel's loopback, encrypted, beside plain TCP",
        "tw-udp",
        ("ucx-tcp", "ofi-tcp"),
        {"latency-8": 0.8, "rate": 10, "stream-4m": 0.9},
    ),
    Duel(
        "The same with TAGWIRE_SECURITY=off",
        "tw-udp-off",
        ("ucx-tcp", "ofi-tcp"),
        {"latency-8": 0.75, "rate": 15, "stream-4m": 1.2},
    ),
    Duel(
        "One-sided Open MPI between two namespaces, encrypted, beside its own over plain TCP",
        "tw-mpi-udp",
        ("mpi-tcp",),
        dict.fromkeys(("window-put", "window-get", "window-fetch"), 0.8),
    ),
    Duel(
        "The whole network stack on emu-eth, encrypted",
        "tw-eth",
        ("tw-psm2",),
        dict.fromkeys(("latency-8", "rate", "stream-4m")),
    ),
)
# ucx_perftest checks no data, so it gives only latencies, where a lost message would stop it.
UCX_CASES = {
    "ucx-perftest": ["active-latency", "fetch-add"],
    "ucx-direct": ["active-rate", "remote-write", "remote-read"],
}


def cases_of(contestant: str) -> list[str]:
    if contestant in WITHOUT_NEIGHBOURS:
        return [name for name in TAGGED if name != "neighbours"]
    if contestant in ON_ONE_HOST:
        return list(TAGGED)
    if contestant in UCX_CASES:
        return UCX_CASES[contestant]
    duels = [duel for duel in DUELS if contestant in (duel.ours, *duel.rivals)]
    return [name for name in CASES if any(name in duel.targets for duel in duels)]


@dataclass(frozen=True)
class PatternDuel:
    """One of our contestants against the best of its rivals in each row of the patterns."""

    ours: str
    beside: str
    rivals: tuple[str, ...]
    # The most that the ratios of time may be: their geometric mean, and any one.
    mean: float
    worst: float


PATTERN_DUELS = (
    PatternDuel("tw-psm2", "the best peer", PEERS, 0.75, 1.05),
    PatternDuel("tw-ofi", "the best peer", PEERS, 0.75, 1.05),
    PatternDuel("tw-mpi", "vader", ("mpi-vader",), 0.75, 1.15),
)


SWEEPS = {"sweep-latency": ("bounce", NS), "sweep-bandwidth": ("stream", GBS)}
SWEPT = (*PEERS, "tw-psm2")


def sweep(name: str, contestant: str, sizes: range) -> list[Case]:
    """Powers of two, and for Tagwire the sizes between and on both sides of likely thresholds."""
    powers = {1 << shift for shift in range(LARGEST.bit_length())}
    chosen = {0} | powers
    if contestant not in PEERS:
        halfway = {power * 3 // 2 for power in powers}
        chosen |= halfway | {size + 1 for size in powers}
        chosen |= {size + 1 for size in halfway if size < MIB}
    loop, unit = SWEEPS[name]
    # A stream of empty messages has no bandwidth.
    least = 0 if unit.is_time else 1
    return [Case(loop, size, unit) for size in sorted(chosen) if size in sizes and size >= least]


PATTERN_SIZES = (8, 25, 48, 64, 128, 512, 2 * KIB, 8 * KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB)
PATTERN_LOOPS = {
    "bounce": "Ping-pong",
    "stream": "Stream",
    "late": "Late receives",
    "exchange": "Exchange",
}
PATTERNS = [
    Case(loop, size, NS, f"{title}, {describe_size(size)}")
    for loop, title in PATTERN_LOOPS.items()
    for size in PATTERN_SIZES
]
