"""The sizes past which a refresh would be no cheaper than a rebuild. None of them bears on what is right."""

from typing import NamedTuple, Self

from lakemill.v1.step_pb2 import REFRESH_MODE_INCREMENTAL, Step

# A table of so few rows costs little more to read whole than to open.
FEW_ROWS = 20_000
# A recipe and its states take some 40 ms. Over fewer rows that would show in a build, so they wait for a first change.
MANY_ROWS = 10_000_000
# With no more rows than this for each key, replacing keys beats keeping a state.
ROWS_OF_A_FINE_KEY = 20
# Reading the feed costs more than a rebuild that is quicker than this.
QUICK_SECONDS = 0.15
# After so many refreshes in a row that took longer than a rebuild, so many runs rebuild before the next try.
SLOW_REFRESHES, REBUILDS_BEFORE_RETRY = 3, 24
# A refresh is stopped after so many seconds and so many times the time of a rebuild.
SPARE_SECONDS, TIMES_A_REBUILD = 10, 5

_UNLIMITED = 2**53
# Replacing broke even with a rebuild at 11% of scattered keys, and at 17% of recent ones.
_SHARE = 0.1


class Limits(NamedTuple):
    """The limits for one model."""

    # It sets `refresh_mode: incremental`, and so is refreshed whatever that costs.
    is_eager: bool

    @classmethod
    def of(cls, step: Step) -> Self:
        return cls(step.refresh_mode == REFRESH_MODE_INCREMENTAL)

    def changed_rows(self, rows: int) -> int:
        """An update counts twice."""
        return _UNLIMITED if self.is_eager else max(FEW_ROWS, int(2 * _SHARE * rows))

    def compared_rows(self, rows_of_all_inputs: int) -> int:
        return _UNLIMITED if self.is_eager else max(FEW_ROWS, rows_of_all_inputs // 4)

    def state_rows(self, rows_of_its_inputs: int) -> int:
        return _UNLIMITED if self.is_eager else int(_SHARE * rows_of_its_inputs)

    def changed_keys(self, keys: int) -> int:
        return _UNLIMITED if self.is_eager else int(_SHARE * keys)

    def rows_read_whole(self, rows_of_all_scans: int) -> int:
        return _UNLIMITED if self.is_eager else rows_of_all_scans // 2
