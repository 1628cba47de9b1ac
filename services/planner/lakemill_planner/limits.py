"""Sets the stated limits. Each is far above real use, and docs/settings.md lists them."""

FILES = 100_000
PROJECT_BYTES = 256 * 2**20
SEED_BYTES = 128 * 2**20
# The size of one file that is not a seed, and of one query once it is rendered.
TEXT_BYTES = 8 * 2**20
# DuckDB's own limit, which also covers a chain such as `a + b + ...`.
SQL_DEPTH = 1_000
TEMPLATE_SECONDS = 5.0
# The time for all the templates of a project, so that many slow ones cannot add up.
RENDER_SECONDS = 120.0
BIND_SECONDS = 60.0
YAML_DEPTH = 64
# The values in one document, once its aliases are expanded.
YAML_VALUES = 1_000_000
SELECTOR_TERMS = 10_000
FIXTURE_ROWS = 10_000
# The longest chain of models that one unit test runs.
UNIT_TEST_DEPTH = 100
