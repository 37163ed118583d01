"""How each library is built for, and run."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from cases import Trial

LOOPS = Path(__file__).resolve().parent / "loops"
ROOT = LOOPS.parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
UCX = ["ucx.c", "twins.c", "-lucp", "-lucs"]
PSM2 = ["psm2.c", "twins.c", "-lpsm2"]
# By program: what is compiled with the loops.
ADAPTERS = {
    "ucx": UCX,
    "ucx-direct": ["-DMORE_FEATURES=UCP_FEATURE_RMA|UCP_FEATURE_AM", "ucx_direct.c", *UCX],
    "psm2": PSM2,
    "psm2-peek": ["-DPEEK", *PSM2],
    "ofi": ["ofi.c", "twins.c", "-lfabric"],
    "mpi": ["mpi.c", "mpi_window.c"],
    "mpi-collectives": ["mpi.c", "mpi_collectives.c"],
}
# By loop: the kind of `tagwire perf`, and its figure.
PERF = {
    "stream": ("", "rate_m_per_s"),
    "active-bounce": ("am", "latency_ns"),
    "active-stream": ("am", "rate_m_per_s"),
    "write": ("rma", "write_rate_m_per_s"),
    "read": ("rma", "read_rate_m_per_s"),
    "fetch-add": ("atomic", "latency_ns"),
}
PERFTEST = {"active-bounce": "ucp_am_lat", "fetch-add": "ucp_fadd"}
MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
VADER = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
TIME_LIMIT = ("timeout", "-k", "5", "120")
# Some peers listen on every interface, so all run where there is only loopback.
ALONE = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
ALONE_WITH_CARD = (str(ROOT / "scripts/with-vendor-psm2"),)
TWO_HOSTS = (str(ROOT / "scripts/two-hosts"),)
ON_EACH = ["--host", "192.0.2.1,192.0.2.2", "--mca", "plm_rsh_agent", f"{TWO_HOSTS[0]} --on-second"]


class RunError(Exception):
    """A contestant could not be built, or did not finish its loops."""


@dataclass(frozen=True)
class Pace:
    """A figure is the median of so many batches, each so long."""

    batches: int
    milliseconds: float


@dataclass(frozen=True)
class Contestant:
    label: str
    # One of ADAPTERS, or a program with loops of its own.
    program: str
    variables: dict[str, str] = field(default_factory=dict)
    # The option of `tagwire exec` that puts Tagwire under the adapter.
    interface: str | None = None
    surroundings: tuple[str, ...] = ALONE


def on_device(label: str, device: str, security: str = "on") -> Contestant:
    variables = {"TAGWIRE_DEVICE": device, "TAGWIRE_LOCAL": "off", "TAGWIRE_SECURITY": security}
    return Contestant(label, "psm2", variables, "--psm")


CONTESTANTS = {
    "ucx": Contestant("UCX", "ucx", {"UCX_TLS": "sm,self"}),
    "psm2": Contestant("PSM2", "psm2", surroundings=ALONE_WITH_CARD),
    # Its queues are too short by default for 4,096 receives.
    "ofi-shm": Contestant(
        "libfabric shm",
        "ofi",
        {"FI_PROVIDER": "shm", "FI_SHM_RX_SIZE": "8192", "FI_SHM_TX_SIZE": "8192"},
    ),
    "mpi-vader": Contestant("Open MPI vader", "mpi", VADER),
    "mpi-collectives": Contestant("Open MPI vader", "mpi-collectives", VADER),
    "tw-world": Contestant("Tagwire", "world"),
    "tw-psm2": Contestant("Tagwire", "psm2", {}, "--psm"),
    "tw-ofi": Contestant("libfabric on Tagwire", "ofi", {}, "--ofi"),
    "tw-mpi": Contestant("Open MPI on Tagwire", "mpi", {"OMPI_MCA_btl": "self"}, "--ofi"),
    "psm2-peek": Contestant("PSM2", "psm2-peek", surroundings=ALONE_WITH_CARD),
    "tw-peek": Contestant("Tagwire", "psm2-peek", {}, "--psm"),
    "tw-shared": Contestant("Tagwire", "tagwire perf --shared"),
    "tw-private": Contestant("Tagwire, ordinary memory", "tagwire perf"),
    "tw-round-trip": Contestant("Active message and reply", "round trip"),
    "ucx-direct": Contestant("UCX", "ucx-direct", {"UCX_TLS": "sm,self"}),
    "ucx-perftest": Contestant("ucx_perftest", "ucx_perftest", {"UCX_TLS": "sm,self"}),
    "ucx-tcp": Contestant("UCX tcp", "ucx", {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}),
    "ofi-tcp": Contestant("libfabric tcp", "ofi", {"FI_PROVIDER": "tcp"}),
    "tw-udp": on_device("Tagwire on udp:", "udp:127.0.0.1"),
    "tw-udp-off": on_device("Tagwire on udp:, security off", "udp:127.0.0.1", "off"),
    # Within a host, Open MPI would reach a window through shared memory.
    "mpi-tcp": Contestant(
        "Open MPI tcp",
        "mpi",
        {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_osc": "pt2pt"},
        surroundings=TWO_HOSTS,
    ),
    "tw-mpi-udp": Contestant(
        "Open MPI on udp:", "mpi", {"TAGWIRE_DEVICE": "udp:eth0"}, "--ofi", TWO_HOSTS
    ),
    "tw-eth": on_device("Tagwire on emu-eth", "emu-eth"),
}


def output_of(command: list[str], variables: dict[str, str] | None = None) -> str:
    environment = os.environ | (variables or {})
    done = subprocess.run(
        command, cwd=LOOPS, env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RunError(
            f"status {done.returncode} from {' '.join(command)}\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def install_tagwire() -> Path:
    prefix = TARGET / "prefix"
    output_of([str(ROOT / "scripts/install"), str(prefix), "cli", "psm", "ofi"])
    return prefix


@cache
def build_loops(adapter: str) -> Path:
    if adapter == "world":
        packages = ("-p", "tagwire-cli", "-p", "tagwire-benches")
        output_of(["cargo", "build", "--release", "--locked", *packages, "--example=collectives"])
        return TARGET / "release/examples/collectives"
    program = TARGET / "comparison" / adapter
    edited = max(source.stat().st_mtime for source in LOOPS.iterdir())
    if not program.exists() or program.stat().st_mtime < edited:
        program.parent.mkdir(parents=True, exist_ok=True)
        compiler = "mpicc.openmpi" if adapter.startswith("mpi") else "cc"
        flags = ["-O2", "-flto", "-fno-strict-aliasing", "-Wall", "-Wextra", "-o", str(program)]
        output_of([compiler, *flags, "main.c", "loops.c", "irregular.c", *ADAPTERS[adapter]])
    return program


@dataclass
class Arena:
    """Runs contestants, and notes the peers' versions."""

    tagwire: Path
    peers: Path | None
    versions: set[str] = field(default_factory=set)

    def run(self, contestant: Contestant, trials: list[Trial], pace: Pace) -> dict[Trial, float]:
        """The seconds for a message in each trial."""
        if contestant.program.startswith("tagwire perf"):
            return self.run_perf(contestant, trials)
        if contestant.program == "round trip":
            bounce = Trial("active-bounce", 8)
            one_way = self.run_perf(CONTESTANTS["tw-private"], [bounce])[bounce]
            return dict.fromkeys(trials, 2 * one_way)
        if contestant.program == "ucx_perftest":
            return {trial: self.run_perftest(contestant, trial) for trial in trials}
        # The neighbours' links would burden other loops, so they get processes of their own.
        crowded = [trial for trial in trials if trial.loop == "neighbours"]
        plain = [trial for trial in trials if trial not in crowded]
        return self.run_loops(contestant, plain, pace) | self.run_loops(contestant, crowded, pace)

    def launch(self, contestant: Contestant, command: list[str]) -> str:
        variables = contestant.variables | {"UCX_LOG_FILE": "stderr"}
        if self.peers and contestant.program.startswith(("ucx", "ofi")):
            variables["LD_LIBRARY_PATH"] = str(self.peers / "lib")
            variables["PATH"] = f"{self.peers}/bin:{os.environ['PATH']}"
        return output_of([*TIME_LIMIT, *contestant.surroundings, *command], variables)

    def run_loops(
        self, contestant: Contestant, trials: list[Trial], pace: Pace
    ) -> dict[Trial, float]:
        if not trials:
            return {}
        loops = {f"{trial.loop}:{trial.size}": trial for trial in trials}
        program = build_loops(contestant.program)
        command = [str(program), str(pace.batches), str(pace.milliseconds), *loops]
        if contestant.interface:
            command = [str(self.tagwire), "exec", contestant.interface, "--", *command]
        if contestant.program.startswith("mpi"):
            hosts = ON_EACH if contestant.surroundings == TWO_HOSTS else []
            command = [*MPIRUN, *hosts, "-np", "2", *command]
        if contestant.program == "world":
            command = [str(self.tagwire), "run", "-n", "2", "--no-pin", "--", *command]
        version, *lines = self.launch(contestant, command).splitlines()
        if not contestant.interface and contestant.program != "world":
            self.versions.add(version)
        seconds = dict(line.split() for line in lines)
        return {trial: float(seconds[loop]) for loop, trial in loops.items()}

    def run_perf(self, contestant: Contestant, trials: list[Trial]) -> dict[Trial, float]:
        # One run of the command gives several figures.
        @cache
        def row(kind: str, size: int) -> dict[str, float]:
            options = contestant.program.removeprefix("tagwire perf")
            perf = [str(self.tagwire), *f"perf {kind} {options} --json --sizes {size}".split()]
            rows: list[dict[str, float]] = json.loads(self.launch(contestant, perf))["rows"]
            return rows[0]

        def seconds(trial: Trial) -> float:
            kind, name = PERF[trial.loop]
            figure = row(kind, trial.size)[name]
            return figure * 1e-9 if name.endswith("_ns") else 1e-6 / figure

        return {trial: seconds(trial) for trial in trials}

    def run_perftest(self, contestant: Contestant, trial: Trial) -> float:
        options = ("-t", PERFTEST[trial.loop], "-s", trial.size, "-n", 200_000, "-w", 20_000)
        words = [*sorted(os.sched_getaffinity(0))[:2], *options]
        perftest = [str(LOOPS.parent / "ucx-perftest"), *map(str, words)]
        return 1 / float(self.launch(contestant, perftest))
