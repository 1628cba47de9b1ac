"""A session's DuckDB instance, set up as its lease asks."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import duckdb

from lakemill.errors import LakemillError
from lakemill.tables import identifier, literal
from lakemill.v1.session_pb2 import OpenSession
from lakemill_common import engine
from lakemill_common.extensions import ExtensionError
from lakemill_common.lake import Lake
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.session_setup import SessionSettings, SqlMacros
from lakemill_runner.faults import refusal
from lakemill_runner.session.ducklake import float_bounds, past_bounds
from lakemill_runner.session.profiling import Profiler

_DEFINITION = re.compile(r"CREATE[A-Z ]* (VIEW|MACRO)\b")


class Database:
    """One DuckDB instance, with the settings that it was given and the databases that it has attached."""

    def __init__(self, lake_settings: LakeSettings, scratch: Path) -> None:
        self.connection = engine.connect(lake_settings)
        self.scratch = scratch
        self.lake_settings = lake_settings
        self._opening: OpenSession | None = None
        self._settings: dict[str, str] = {}
        # The project's settings and macros, as the session lease gave them, and what its hooks have set since.
        self._project_settings: dict[str, str] = {}
        self.settings = SessionSettings(self.connection)
        self.macros = SqlMacros(())
        self.variables: set[str] = set()
        self._costly_optimizers: tuple[str, ...] = ()
        # These say which of the lake's bounds cannot be believed.
        self._hides_nan = self._has_past_in_definitions = self._is_reading_past = False
        # Why each attachment that is missing could not be opened.
        self._detached: list[str] = []
        self.connection.execute(f"SET temp_directory = {literal(str(scratch / 'spill'))}")
        self.profiler = Profiler(self.connection, scratch / "spill")
        # Else a HUGEINT that a Python model hands back would be rounded on its way through Arrow.
        self.connection.execute("SET arrow_lossless_conversion = true")
        # With the default of 1 MB, DuckDB's threads wait for the reader half of the time.
        self.connection.execute("SET streaming_buffer_size = '16MB'")

    @property
    def folder(self) -> str:
        """The folder in which relative file paths start. It is empty in a deployment."""
        return self._settings["file_search_path"]

    @property
    def profile(self) -> str:
        """The compute profile of the current session lease."""
        return self._opening.profile if self._opening else ""

    def open(self, opening: OpenSession) -> None:
        """Starts a lease. Only the first can attach databases and load extensions: the instance is locked then."""
        self.set(file_search_path=opening.folder)
        if self._opening is None:
            self._prepare(opening)
        self._opening, self.macros = opening, SqlMacros(opening.setup.macros)
        self._project_settings = dict(opening.setup.settings)
        self.restore()

    def override(self, setting: str, value: str | None) -> None:
        """Changes a setting until `restore`. With no value it goes back to the project's."""
        others = {name: each for name, each in self.settings.current.items() if name != setting}
        value = self._project_settings.get(setting) if value is None else value
        self.settings.apply(others if value is None else others | {setting: value})

    def restore(self) -> None:
        """Undoes what hooks, or an earlier lease, have set."""
        self.settings.apply(self._project_settings)
        while self.variables:
            self.connection.execute(f"RESET VARIABLE {identifier(self.variables.pop())}")

    def _prepare(self, opening: OpenSession) -> None:
        try:
            engine.load_extensions(self.connection, opening.setup.extensions, self.lake_settings)
        except ExtensionError as error:
            raise refusal(f"on this runner, {error}") from None
        for attachment in opening.attachments:
            try:
                engine.attach_database(self.connection, attachment, self.lake_settings)
            except (duckdb.Error, LakemillError) as error:
                self._detached.append(f"the database {attachment.alias} cannot be opened: {error}")
                # An empty one takes its place, or its name could mean a schema of the lake.
                self.connection.execute(f"ATTACH ':memory:' AS {identifier(attachment.alias)}")
        # Python can reach everything anyway, and a confined DuckDB cannot query its data frames by name.
        if not opening.python:
            engine.confine(self.connection, self.lake_settings, [f"{self.scratch}/"])

    def set(self, **settings: str) -> None:
        for name, value in settings.items():
            if self._settings.get(name) != value:
                self.connection.execute(f"SET {name} = {literal(value)}")
                self._settings[name] = value

    def check_bounds(self, lake: Lake) -> None:
        """Finds out whether a file's bounds hide NaN, and whether some view or macro reads a table's past."""
        self._hides_nan = float_bounds.some_file_hides_nan(lake)
        in_own_macros = self._opening is not None and past_bounds.reads_past(str(self._opening.setup.macros))
        self._has_past_in_definitions = in_own_macros or past_bounds.some_definition_reads_past(lake)

    def choose_optimizers(self, costly: tuple[str, ...]) -> None:
        """Switches these off for the next command, with those that would believe wrong bounds."""
        self._costly_optimizers, self._is_reading_past = costly, False
        self._disable_optimizers()

    @contextlib.contextmanager
    def wary_of_bounds(self, sql: str) -> Iterator[None]:
        """Surrounds a statement that may read a table's past. After an error, the next command tunes anew."""
        if self._is_reading_past or not past_bounds.reads_past(sql):
            yield
            return
        self._has_past_in_definitions |= bool(_DEFINITION.match(sql))
        self._is_reading_past = True
        self._disable_optimizers()
        yield
        self._is_reading_past = False
        self._disable_optimizers()

    def _disable_optimizers(self) -> None:
        reads_past = self._is_reading_past or self._has_past_in_definitions
        unsafe = float_bounds.SKIPPING_OPTIMIZERS * self._hides_nan + (past_bounds.BELIEVING_OPTIMIZER,) * reads_past
        self.set(disabled_optimizers=",".join(unsafe + self._costly_optimizers))

    @contextlib.contextmanager
    def blaming_attachments(self) -> Iterator[None]:
        """Says of a table that is not found that its database may be one of those that could not be opened."""
        try:
            yield
        except duckdb.CatalogException as error:
            if not self._detached:
                raise
            raise refusal("\n".join([*self._detached, str(error).partition("\n")[0]])) from error

    def read_only_copy(self) -> duckdb.DuckDBPyConnection:
        """Opens a second instance like this one, on which no connection can write to the lake."""
        assert self._opening is not None
        (scratch := self.scratch / "read-only").mkdir(exist_ok=True)
        copy = Database(self.lake_settings, scratch)
        Lake.read_only(copy.connection, self.lake_settings)
        copy.open(self._opening)
        copy.set(**self._settings)
        return copy.connection
