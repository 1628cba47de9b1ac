"""A runner's settings."""

import copy
import shutil
import tempfile
from pathlib import Path

from lakemill.v1.workers_pb2 import ComputeProfile
from lakemill_common import settings
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.serving import Network
from lakemill_common.settings import SettingsError
from lakemill_runner.coordinator import machine

DEFAULT_PROFILE = "default"

_GIB = 2**30
# Memory and threads beside the default profile. A runner that serves only one of these gives it all that it has.
_BUILT_IN = {"small": (1 * _GIB, 1), "medium": (4 * _GIB, 4)}


class RunnerSettings:
    """What the environment variables tell a runner."""

    def __init__(self) -> None:
        self.network = network = Network()
        self.scratch = scratch = Path(settings.text("SCRATCH") or Path(tempfile.gettempdir()) / "lakemill").absolute()
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        # DuckDB's limit leaves out much that it allocates, such as Parquet buffers, hence the wide margin.
        fraction = settings.parsed("MEMORY_FRACTION", float, 0.4)
        memory, spill = int(machine.memory_bytes() * fraction), int(shutil.disk_usage(scratch).free * 0.9)
        # Kubernetes evicts a pod that writes more to an emptyDir than its limit, which no file system shows.
        self.scratch_bytes = int(settings.size("SCRATCH_SIZE", 2**62) * 0.9)
        # What all of the runner's sessions share.
        self.budget = _sized("", ComputeProfile(memory_bytes=memory, threads=machine.cpus(), spill_bytes=spill))
        names = settings.items("PROFILES", DEFAULT_PROFILE)
        self.lake = LakeSettings.from_env()
        self.catalog = settings.required("CATALOG")
        self.advertise = settings.text("ADVERTISE", network.listen)
        self.profiles = {name: _profile(name, self.budget, shared=len(names) > 1) for name in names}
        # For runs. More lets more runs proceed at once, and leaves each less memory.
        self.max_sessions = settings.number("SESSIONS", min(self.budget.threads, 4))
        # For queries, loads and diffs, which wait their turn beyond this.
        self.max_queries = settings.number("QUERIES", 4)
        self.query_seconds = settings.seconds("QUERY_TIMEOUT", "15 minutes")
        self.query_rows = settings.number("QUERY_ROWS", 1_000_000_000)
        self.load_bytes = settings.size("LOAD_SIZE", 100 * _GIB)
        # Longer groups commit less often, and lose more work to a crash or a failed step.
        self.group_seconds = settings.seconds("GROUP_TIME", "30 seconds")
        # How long a shutdown waits for the running steps.
        self.drain_seconds = settings.seconds("DRAIN_TIME", "25 seconds")
        # No transaction outlives this, which is what makes it safe to remove files that are older.
        self.transaction_seconds = settings.seconds("TRANSACTION_TIME", "24 hours")
        # How far back time travel and rollback reach. Longer keeps more files.
        self.retention_seconds = settings.seconds("RETENTION", "7 days")
        if self.retention_seconds < self.file_age_seconds:
            raise SettingsError("LAKEMILL_RETENTION must be at least 1.5 times LAKEMILL_TRANSACTION_TIME")

    @property
    def file_age_seconds(self) -> float:
        return self.transaction_seconds * 1.5

    def share(self, profile: ComputeProfile, sessions: int, upload_bytes: int = 0) -> ComputeProfile:
        """What one of so many sessions may use, while loads hold that much of the scratch space."""
        limits = copy.deepcopy(profile)
        if sessions > 1:
            limits.memory_bytes = min(profile.memory_bytes, self.budget.memory_bytes // sessions)
            limits.spill_bytes = min(profile.spill_bytes, self.budget.spill_bytes // sessions)
        if upload_bytes:
            limits.spill_bytes = min(limits.spill_bytes, (self.scratch_bytes - upload_bytes) // sessions)
        return limits


def setting_name(profile: str, what: str) -> str:
    """The variable that sets a profile's MEMORY, THREADS or SPILL."""
    return f"LAKEMILL_{'' if profile in ('', DEFAULT_PROFILE) else _prefix(profile)}{what}"


def _prefix(profile: str) -> str:
    return f"PROFILE_{profile.upper().replace('-', '_')}_"


def _profile(name: str, budget: ComputeProfile, shared: bool) -> ComputeProfile:
    base = copy.deepcopy(budget)
    if shared and name in _BUILT_IN:
        memory, threads = _BUILT_IN[name]
        base.memory_bytes, base.threads = min(memory, budget.memory_bytes), min(threads, budget.threads)
    profile = _sized(_prefix(name), base)
    profile.name, profile.allow_python = name, name in settings.items("PYTHON_PROFILES")
    return profile


def _sized(prefix: str, base: ComputeProfile) -> ComputeProfile:
    return ComputeProfile(
        memory_bytes=settings.size(f"{prefix}MEMORY", base.memory_bytes),
        threads=settings.number(f"{prefix}THREADS", base.threads),
        spill_bytes=settings.size(f"{prefix}SPILL", base.spill_bytes),
        preserve_insertion_order=settings.flag(f"{prefix}PRESERVE_INSERTION_ORDER", base.preserve_insertion_order),
    )
