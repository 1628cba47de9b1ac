"""Tells by which rules a file is read. A package is written for dbt, whatever the project that installs it is."""

from collections.abc import Callable, Mapping

from lakemill_planner.config import values
from lakemill_planner.config.conventions import DBT, Conventions
from lakemill_planner.config.fields import Fields
from lakemill_planner.config.project import Project


def conventions_at(project: Project, path: str) -> Conventions:
    return DBT if project.package_of(path) else project.conventions


def fields_at(project: Project, path: str, readers: Callable[[], Mapping[str, values.Reader]]) -> Fields:
    """`readers` gives the readers of the fields that the kinds of model add."""
    return project.fields if conventions_at(project, path) is project.conventions else Fields(readers(), DBT)
