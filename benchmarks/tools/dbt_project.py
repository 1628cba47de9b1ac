"""dbt and Lakemill, each given the very same dbt project."""

from collections.abc import Mapping

from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.peers import Dbt
from benchmarks.tools.tool import Tool


def tools_with(files: Mapping[str, str]) -> tuple[type[Tool], ...]:
    """Both tools read dbt's rendering of the project, and these files beside it."""

    class DbtWithFiles(Dbt):
        def render(self) -> dict[str, str]:
            return {**super().render(), **files}

    class LakemillWithFiles(Lakemill):
        def render(self) -> dict[str, str]:
            return {**Dbt.files(self.project, self.root / "warehouse.duckdb"), **files}

    return LakemillWithFiles, DbtWithFiles
