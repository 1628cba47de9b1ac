"""A dbt project that leans on a large package, built from the same files by dbt and by Lakemill."""

import re
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import shapes
from benchmarks.bench import Bench
from benchmarks.measure import Sample
from benchmarks.project import Model
from benchmarks.report import Row, Target
from benchmarks.tools.dbt_project import tools_with
from benchmarks.tools.tool import Tool

# Each formula is two macros: the one that models call, and the default that it dispatches to.
_FORMULAS = 249
# A project calls few of a package's macros.
_CALLED_FORMULAS = 20
_LOOKUPS = """{% macro star(relation) %}
  {%- if execute %}{{ adapter.get_columns_in_relation(relation) | map(attribute='quoted') | join(', ') }}{% endif %}
{%- endmacro %}

{% macro column_values(relation, column) %}
  {%- if not execute %}{{ return([]) }}{% endif %}
  {%- set found = run_query('select distinct ' ~ column ~ ' from ' ~ relation ~ ' order by 1') %}
  {{- return(found.columns[0].values()) }}
{%- endmacro %}
"""


def _formula(number: int) -> str:
    return """{% macro formula_N(column, floor=0) %}
  {{- return(adapter.dispatch('formula_N', 'kit')(column, floor)) }}
{%- endmacro %}

{% macro default__formula_N(column, floor) %}
  {%- if column is not string %}{{ exceptions.raise_compiler_error('formula_N takes the name of a column') }}{% endif %}
  {%- set terms = [] %}
  {%- for factor in (1, N) %}{% do terms.append(column ~ ' * ' ~ factor) %}{% endfor -%}
  greatest({{ floor }}, {{ terms | join(' + ') }})
{%- endmacro %}
""".replace("N", str(number))


_PACKAGE = {
    "packages.yml": "packages:\n  - local: dbt_packages/kit\n",
    "dbt_packages/kit/dbt_project.yml": "name: kit\n",
    "dbt_packages/kit/macros/lookups.sql": _LOOKUPS,
    **{f"dbt_packages/kit/macros/formula_{number}.sql": _formula(number) for number in range(_FORMULAS)},
}


def build(bench: Bench) -> Iterator[Row]:
    plain = shapes.layered(bench.scaled(200, least=10))
    project = replace(plain, models=tuple(_using_package(number, model) for number, model in enumerate(plain.models)))

    def script(tool: Tool) -> Iterator[Sample]:
        yield tool.build()
        yield tool.build()

    label = f"{len(project.models)} models with a package of 500 macros"
    targets = {f"First build, {label}": Target(4), f"Nothing changed, {label}": Target(15)}
    return bench.compare(project, script, targets, tools_with(_PACKAGE))


def _using_package(number: int, model: Model) -> Model:
    """Every model calls a formula. The first of five layers reads no model, so the other four do all the asking."""
    formula = f"kit.formula_{number % _CALLED_FORMULAS}('kept.amount')"
    sql = model.sql.replace("kept.amount +", f"{{{{ {formula} }}}} +")
    found = re.search(r"from \{(\w+)\}", sql)
    parent = found and f"ref('{found[1]}')"
    if parent and number % 4 == 1:
        sql = sql.replace("select id, category, amount", f"select {{{{ kit.star({parent}) }}}}")
    if parent and number % 16 == 2:
        categories = f"""'{{{{ kit.column_values({parent}, 'category') | join("', '") }}}}'"""
        sql = sql.replace("where amount >= 0", f"where category in ({categories})")
    return replace(model, sql=sql)
