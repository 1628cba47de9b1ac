"""Reads seeds and loaded CSV files. Nothing else in Lakemill does.

DuckDB's own guesses are not safe: it takes 01/02/2024 for the first of February without a word, and rounds a
23-digit code to a DOUBLE. So DuckDB reads each value as text, and a column gets a type only if every value
fits that type exactly. A dbt project's seeds are read by dbt's rules instead, in `dbt_seeds`.
"""

from lakemill_common.csvfile.options import Care, CsvOptions, Reading
from lakemill_common.csvfile.reading import select_csv
from lakemill_common.csvfile.seeds import examine_seed, select_seed

__all__ = ["Care", "CsvOptions", "Reading", "examine_seed", "select_csv", "select_seed"]
