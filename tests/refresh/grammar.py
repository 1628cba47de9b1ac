"""Generates random projects of the SQL that marts are made of. Every query has one right answer, whatever the order."""

import random
from dataclasses import dataclass

# An id of an order, a customer or a product joins only ids of its own sort.
IDS = ("order", "customer", "product")
NUMBERS = ("int", "decimal", "double")
# Few names, so that aliases hide columns and tables share them.
NAMES = ["a", "b", "c", "d", "e", "f", "id", "day", "amount", "Mixed Case"]
SOURCES = {
    "orders": {"id": "order", "customer_id": "customer", "day": "date", "status": "text", "amount": "decimal"},
    "items": {"order_id": "order", "product_id": "product", "qty": "int", "weight": "double", "price": "decimal"},
    "customers": {"id": "customer", "region": "text", "tier": "int"},
    "products": {"id": "product", "brand": "text", "cost": "decimal"},
}
SIZES = {"orders": 120, "items": 240, "customers": 24, "products": 8}
_VALUES_OF = {"order": 100, "customer": 20, "product": 8}


@dataclass
class Relation:
    """What can follow FROM, with the sort of each of its columns."""

    sql: str
    columns: dict[str, str]
    rows: int


@dataclass
class Model:
    materialized: str
    # `{name}` is a source or another model.
    sql: str


def quoted(name):
    return f'"{name}"'


class Grammar:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.models = {}
        self._shared = []
        self._ctes = []

    def project(self, tables):
        while sum(model.materialized == "table" for model in self.models.values()) < tables:
            relation = self.relation(self.pick([0, 1, 1, 2, 2, 3]))
            sql, columns, _ = self.pick([self._operator, self._operator, self._group])(relation)
            if self._chance(0.2):
                limit = " limit 7" if self._chance(0.5) and "double" not in columns.values() else ""
                sql = f"select * from ({sql})" if " order by " in sql else sql
                sql += f" order by {self.pick(['all', ', '.join(map(quoted, columns))])}{limit}"
            self._model("table", sql)
        return self.models

    def relation(self, depth):
        if not depth:
            return self.pick(self._shared) if self._shared and self._chance(0.25) else self._source()
        outer, self._ctes = self._ctes, []
        sql, columns, rows = self._operator(self.relation(depth - 1))
        form = self.pick(["subquery", "cte", "cte", "view", "ephemeral", "table"])
        if form in ("subquery", "cte"):
            self._ctes = [*outer, *self._ctes]
            if form == "subquery":
                return Relation(f"({sql})", columns, rows)
            name = f"cte_{self.random.randrange(10**9)}"
            self._ctes.append(f"{name} as ({sql})")
            return Relation(name, columns, rows)
        self._shared.append(relation := Relation(self._model(form, sql), columns, rows))
        self._ctes = outer
        return relation

    def _model(self, materialized, sql):
        name, ctes, self._ctes = f"m{len(self.models)}", self._ctes, []
        self.models[name] = Model(materialized, f"with {', '.join(ctes)} {sql}" if ctes else sql)
        return f"{{{name}}}"

    def _source(self, having=None):
        name = self.pick([name for name, columns in SOURCES.items() if having in (None, *columns.values())])
        table = "logged_orders" if name == "orders" and self._chance(0.2) else name
        # The tables have more columns than are listed here, so they are never read with *.
        columns = ", ".join(SOURCES[name])
        return Relation(f"(select {columns} from {{{table}}})", SOURCES[name], SIZES[name])

    def _chance(self, share):
        return self.random.random() < share

    def _operator(self, relation):
        operators = [self._project, self._group, self._window, self._dedupe, self._distinct, self._set_operation]
        if self._of(relation, *IDS):
            operators += [self._join] * 4 + [self._subquery]
        return self.pick(operators)(relation)

    def _of(self, relation, *sorts, alias="x"):
        return [(f"{alias}.{quoted(name)}", sort) for name, sort in relation.columns.items() if sort in sorts]

    def _all(self, relation, alias="x"):
        return self._of(relation, *relation.columns.values(), alias=alias)

    def _key(self, relation):
        ids = self._of(relation, *IDS)
        return self.pick(ids if ids and self._chance(0.75) else self._groupable(relation))

    def _groupable(self, relation):
        return self._of(relation, *IDS, "text", "date", "int", "decimal") or [("1 + 0", "int")]

    def _list(self, items):
        items = items[: len(NAMES)]
        names = self.random.sample(NAMES, len(items))
        sql = ", ".join(f"{item} as {quoted(name)}" for (item, _), name in zip(items, names, strict=True))
        return sql, {name: sort for (_, sort), name in zip(items, names, strict=True)}

    def _some(self, items, most=6):
        ids = [item for item in items if item[1] in IDS][:2]
        return list(dict.fromkeys([*ids, *self.random.sample(items, min(len(items), most - len(ids)))]))

    def _derived(self, item):
        sql, sort = item
        choices = {
            "text": [(f"upper({sql})", "text"), (f"coalesce({sql}, 'none')", "text"), (f"length({sql})", "int")],
            "date": [(f"date_trunc('week', {sql})::date", "date"), (f"dayofweek({sql})", "int")],
            "int": [(f"{sql} % 3", "int"), (f"case when {sql} > 2 then 'big' else 'small' end", "text")],
            "decimal": [(f"({sql} * 2)::decimal(18, 2)", "decimal"), (f"coalesce({sql}, 0)", "decimal")],
            "double": [(f"{sql} * 2e0", "double"), (f"{sql}::varchar", "text")],
        }
        ids = [(f"{sql}::bigint", sort), (f"coalesce({sql}, 1)", sort), (f"md5({sql}::varchar)", "text")]
        return self.pick(ids if sort in IDS else choices.get(sort, [item])) if self._chance(0.25) else item

    def _condition(self, items):
        sql, sort = self.pick(items)
        compared = {"text": f"{sql} <> 'b'", "date": f"{sql} >= date '2024-01-04'"}.get(sort, f"{sql} > 2")
        return self.pick([compared, compared, f"({compared} or {sql} is null)", f"{sql} is not null"])

    def _where(self, items):
        return f" where {self._condition(items)}" if self._chance(0.35) else ""

    def _project(self, x):
        if self._chance(0.25):
            name, sort = self.pick(list(x.columns.items()))
            value, sort = self._derived((quoted(name), sort))
            sql = f"select * replace ({value} as {quoted(name)}) from {x.sql} x{self._where(self._all(x))}"
            return sql, x.columns | {name: sort}, x.rows
        items, columns = self._list([self._derived(item) for item in self._some(self._all(x))])
        return f"select {items} from {x.sql} x{self._where(self._all(x))}", columns, x.rows

    def _partner(self, x):
        """Returns a relation to join, with the two columns to join on."""
        own, sort = self.pick(self._of(x, *IDS))
        y = self.relation(self.pick([0, 1]))
        y = y if self._of(y, sort) else self._source(having=sort)
        other, _ = self.pick(self._of(y, sort))
        if x.rows * y.rows > 1500 * _VALUES_OF[sort] or self._chance(0.3):
            sql, columns, _ = self._group(y, [(other, sort)])
            y, other = Relation(f"({sql})", columns, _VALUES_OF[sort]), f"x.{quoted(next(iter(columns)))}"
        return y, own, f"y{other[1:]}", x.rows * max(1, y.rows // _VALUES_OF[sort])

    def _join(self, x):
        y, own, other, rows = self._partner(x)
        kind = self.pick(["", "", "", "left", "left", "left", "right", "full", "semi", "anti", "comma"])
        visible = self._all(x) + ([] if kind in ("semi", "anti") else self._all(y, "y"))
        extra = f" and {self._condition(self._all(x) + self._all(y, 'y'))}" if self._chance(0.25) else ""
        if kind == "comma":
            joined = f"{x.sql} x, {y.sql} y where {other} = {own}{extra}"
        elif own[2:] == other[2:] and not extra:
            joined = f"{x.sql} x {kind} join {y.sql} y using ({own[2:]}){self._where(visible)}"
            visible.insert(0, (own[2:], dict(visible)[own]))
        else:
            joined = f"{x.sql} x {kind} join {y.sql} y on {own} = {other}{extra}{self._where(visible)}"
        items, columns = self._list([self._derived(item) for item in self._some(visible)])
        return f"select {items} from {joined}", columns, rows

    def _subquery(self, x):
        y, own, other, _ = self._partner(x)
        inner, items, condition = f"from {y.sql} y where {other} = {own}", self._some(self._all(x), 5), "true"
        if self._chance(0.3):
            value, sort = self._aggregate(self._all(y, "y"))
            items.append((f"(select {value} {inner})", sort))
        else:
            listed = f"(select {other} from {y.sql} y)"
            conditions = [f"exists (select * {inner})", f"not exists ({inner})", f"{own} in {listed}"]
            condition = self.pick([*conditions, *conditions, f"{own} not in {listed}"])
        items, columns = self._list(items)
        return f"select {items} from {x.sql} x where {condition}", columns, x.rows

    def _aggregate(self, items):
        sql, sort = self.pick(items)
        choices = [("count(*)", "int"), (f"count({sql})", "int"), (f"count(distinct {sql})", "int")]
        if sort not in ("double", "result"):
            choices += [(f"min({sql})", sort), (f"max({sql})", sort)]
        if sort in NUMBERS:
            cast = {"int": "::bigint", "decimal": "::decimal(18, 2)"}.get(sort, "")
            only = f" filter ({self._condition(items)})" if self._chance(0.3) else ""
            choices += [(f"(sum({sql}){only}){cast}", sort)] * 5 + [(f"avg({sql})", "result")] * 2
            choices.append((f"median({sql})", "result"))
        if sort == "text":
            choices += [(f"string_agg(distinct {sql}, ',' order by {sql})", "text")]
        condition = self._condition(items)
        return self.pick([*choices, (f"count_if({condition})::bigint", "int"), (f"bool_or({condition})::int", "int")])

    def _group(self, x, groups=None):
        if groups is None:
            extra = self.random.sample(self._groupable(x), 1) if self._chance(0.3) else []
            first = self._key(x) if self._chance(0.5) else self.pick(self._groupable(x))
            groups = [] if self._chance(0.08) else list(dict.fromkeys(map(self._derived, [first, *extra])))
        items, columns = self._list([*groups, *(self._aggregate(self._all(x)) for _ in range(self.pick([1, 2, 3])))])
        spellings = [", ".join(sql for sql, _ in groups), ", ".join(str(n + 1) for n in range(len(groups))), "all"]
        clause = f" group by {self.pick(spellings)}" if groups else ""
        having = f" having count(*) > {self.pick([1, 2, 8])}" if self._chance(0.15) else ""
        return f"select {items} from {x.sql} x{self._where(self._all(x))}{clause}{having}", columns, min(x.rows, 100)

    def _over(self, x):
        """Rows that the order leaves tied are the same in every column."""
        order = ", ".join(f"{sql}{self.pick(['', ' desc'])}" for sql, _ in self._all(x))
        return "" if self._chance(0.05) else f"partition by {self._key(x)[0]}", f"order by {order}"

    def _window(self, x):
        (partition, order), (sql, sort) = self._over(x), self.pick(self._groupable(x))
        calls = [
            (f"row_number() over ({partition} {order})", "int"),
            (f"rank() over ({partition} order by {sql})", "int"),
            (f"lag({sql}) over ({partition} {order})", sort),
            (f"max({sql}) over ({partition})", sort),
            (f"count(*) over ({partition} {order} rows 1 preceding)", "int"),
        ]
        items, columns = self._list([*self._all(x)[:7], self.pick(calls)])
        return f"select {items} from {x.sql} x{self._where(self._all(x))}", columns, x.rows

    def _dedupe(self, x):
        partition, order = self._over(x)
        if partition and self._chance(0.2):
            key = partition.removeprefix("partition by ")
            return f"select distinct on ({key}) x.* from {x.sql} x {order}", x.columns, min(x.rows, 100)
        return f"select * from {x.sql} x qualify row_number() over ({partition} {order}) = 1", x.columns, x.rows

    def _distinct(self, x):
        items, columns = self._list(self._some(self._groupable(x), 3))
        return f"select distinct {items} from {x.sql} x", columns, x.rows

    def _set_operation(self, x):
        y, chosen = self.relation(self.pick([0, 1])), self._some(self._groupable(x), 4)
        types = {"text": "varchar", "date": "date", "decimal": "decimal(18, 2)"}
        matching = [self.pick(self._of(y, sort) or [(f"null::{types.get(sort, 'int')}", sort)]) for _, sort in chosen]
        items, columns = self._list(chosen)
        kind = self.pick(["union all"] * 4 + ["union", "except", "intersect all", "union all by name"])
        named = [f"{sql} as {quoted(name)}" for (sql, _), name in zip(matching, columns, strict=True)]
        others = ", ".join(reversed(named) if "name" in kind else named)
        return f"select {items} from {x.sql} x {kind} select {others} from {y.sql} x", columns, x.rows + y.rows
