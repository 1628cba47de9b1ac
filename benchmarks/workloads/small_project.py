"""A dbt project of the size that a team starts with: a lending library's 8 seeds, 15 models and 40 tests."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator

import duckdb
import yaml

from benchmarks.bench import Bench
from benchmarks.measure import Sample
from benchmarks.project import Model, Project
from benchmarks.report import Row, Target
from benchmarks.tools.dbt_project import tools_with
from benchmarks.tools.lakemill import Lakemill
from benchmarks.tools.tool import Tool

# Each seed's number of rows, and its columns beside `id` as expressions over it.
_SEEDS = {
    "branches": (12, "'Branch ' || id as name, date '1990-01-01' + id * 400 as opened_on"),
    "authors": (150, "'Writer, ' || id as name, if(id % 9 = 0, null, 1900 + id % 95) as born"),
    "genres": (20, "'Genre ' || id as name, id % 3 > 0 as is_fiction"),
    "books": (600, "'Book ' || id as title, hash(id) % 150 as author_id, hash(id, 1) % 20 as genre_id"),
    "copies": (1500, "id % 600 as book_id, hash(id) % 12 as branch_id, 5 + hash(id, 1) % 3000 / 100 as price"),
    "members": (
        800,
        """'Member' || id || '@example.com' as email, ['adult', 'child', 'student'][1 + id % 3] as category,
        date '2020-01-01' + id as joined_on""",
    ),
    "loans": (
        5000,
        """hash(id) % 1500 as copy_id, hash(id, 1) % 800 as member_id,
        timestamp '2024-01-01' + to_minutes(id * 101) as lent_at,
        if(id % 25 = 0, null, lent_at + to_days(1 + id % 37)) as returned_at""",
    ),
    "fines": (700, "id * 7 as loan_id, 50 + hash(id) % 900 as cents, ['open', 'paid', 'waived'][1 + id % 3] as status"),
}
# Each staging view's key, and the other columns that it takes from the seed of its name.
_STAGING = {
    "branches": ("branch_id", "name as branch, opened_on"),
    "authors": ("author_id", "name as author, born"),
    "genres": ("genre_id", "name as genre, is_fiction"),
    "books": ("book_id", "title, author_id, genre_id"),
    "copies": ("copy_id", "book_id, branch_id, price::decimal(9, 2) as price"),
    "members": ("member_id", "lower(email) as email, category, joined_on"),
    "loans": ("loan_id", "copy_id, member_id, lent_at::date as lent_on, returned_at::date as returned_on"),
    "fines": ("fine_id", "loan_id, (cents / 100)::decimal(9, 2) as amount, status"),
}
_MARTS = {
    "titles": (
        "book_id",
        """with stock as (select book_id, count(*) as copies, sum(price) as worth from {stg_copies} group by book_id)
        select book_id, title, author_id, author, genre, is_fiction, copies, worth from {stg_books}
        join {stg_authors} using (author_id) join {stg_genres} using (genre_id) left join stock using (book_id)""",
    ),
    "lendings": (
        "loan_id",
        """with fined as (select loan_id, sum(amount) as fined from {stg_fines} where status <> 'waived' group by all)
        select loan_id, member_id, book_id, branch_id, lent_on, returned_on - lent_on as days_out,
            case when returned_on is null then 'out' when days_out > 28 then 'late' else 'back' end as state,
            coalesce(fined, 0) as fined
        from {stg_loans} join {stg_copies} using (copy_id) left join fined using (loan_id)""",
    ),
    "readers": (
        "member_id",
        """select member_id, email, category, count(loan_id) as loans, max(lent_on) as last_loan, sum(fined) as fined
        from {stg_members} left join {lendings} using (member_id) group by all""",
    ),
    "branch_activity": (
        "branch_id",
        """select branch_id, branch, count(*) as loans, count(*) filter (where state = 'late') as late_loans
        from {lendings} join {stg_branches} using (branch_id) group by all""",
    ),
    "monthly_loans": (
        "month_start",
        """select date_trunc('month', lent_on)::date as month_start, count(*) as loans,
            count(*) - lag(count(*)) over (order by month_start) as growth
        from {lendings} group by month_start""",
    ),
    "popular_authors": (
        "author_id",
        """select author_id, author, count(*) as loans, rank() over (order by count(*) desc) as place
        from {lendings} join {titles} using (book_id) group by author_id, author""",
    ),
    "reminders": (
        "loan_id",
        """select loan_id, email, title, lent_on + 28 as due_on
        from {lendings} join {readers} using (member_id) join {titles} using (book_id) where state = 'out'""",
    ),
}
# With `not_null` and `unique` on each model's key, these make 40 tests.
_RELATIONSHIPS = (
    ("stg_books", "author_id", "stg_authors"),
    ("stg_books", "genre_id", "stg_genres"),
    ("stg_copies", "book_id", "stg_books"),
    ("stg_copies", "branch_id", "stg_branches"),
    ("stg_loans", "copy_id", "stg_copies"),
    ("stg_loans", "member_id", "stg_members"),
    ("stg_fines", "loan_id", "stg_loans"),
)
_ACCEPTED_VALUES = (
    ("stg_members", "category", ["adult", "child", "student"]),
    ("stg_fines", "status", ["open", "paid", "waived"]),
    ("lendings", "state", ["out", "late", "back"]),
)


def build(bench: Bench) -> Iterator[Row]:
    staging = [
        Model(f"stg_{seed}", f"select id as {key}, {columns} from {{{seed}}}", "view", key)
        for seed, (key, columns) in _STAGING.items()
    ]
    project = Project((*staging, *(Model(name, sql, key=key) for name, (key, sql) in _MARTS.items())))
    seeds = {f"seeds/{name}.csv": _csv(rows, columns) for name, (rows, columns) in _SEEDS.items()}
    tools = tools_with(seeds | {"models/tests.yml": _tests(project)})

    def stack_up(tool: Tool) -> Iterator[Sample]:
        if isinstance(tool, Lakemill):
            tool.start()
        yield tool.build()

    def stack_stopped(tool: Tool) -> Iterator[Sample]:
        if isinstance(tool, Lakemill):
            tool.start()
            tool.stop()
        yield tool.build()

    label = "A small real project: 15 models, 8 seeds, 40 tests"
    yield from bench.compare(project, stack_up, {label: Target(8)}, tools)
    yield from bench.compare(project, stack_stopped, {f"{label}, the stack stopped": Target(4)}, tools)


def _csv(rows: int, columns: str) -> str:
    seed = duckdb.sql(f"select id, {columns} from (select range::integer as id from range({rows}))")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([seed.columns, *seed.fetchall()])
    return text.getvalue()


def _tests(project: Project) -> str:
    columns: dict[str, list[dict[str, object]]] = defaultdict(list)
    for model in project.models:
        columns[model.name].append({"name": model.key, "data_tests": ["not_null", "unique"]})
    for name, column, parent in _RELATIONSHIPS:
        test = {"relationships": {"arguments": {"to": f"ref('{parent}')", "field": column}}}
        columns[name].append({"name": column, "data_tests": [test]})
    for name, column, values in _ACCEPTED_VALUES:
        columns[name].append({"name": column, "data_tests": [{"accepted_values": {"arguments": {"values": values}}}]})
    return yaml.dump({"version": 2, "models": [{"name": name, "columns": each} for name, each in columns.items()]})
