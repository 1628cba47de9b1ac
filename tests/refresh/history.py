"""Makes the tables that the generated projects read, and changes them at random as an outside writer would."""

import random

from tests.refresh.grammar import SIZES

_TYPES = {
    "orders": "id int, customer_id int, day date, status varchar, amount decimal(10, 2)",
    "items": "order_id bigint, product_id int, qty int, weight double, price decimal(10, 2)",
    "customers": "id int, region varchar, tier int",
    "products": "id smallint, brand varchar, cost decimal(10, 2)",
}


class History:
    def __init__(self, lake, schema, seed):
        self.lake, self.schema, self.random = lake, schema, random.Random(seed)
        self.pick, self.serial = self.random.choice, 0
        statements = [f"create schema {schema}", f"create table {schema}.switch as select false as broken"]
        for table, types in _TYPES.items():
            statements.append(f"create table {schema}.{table} ({types}, serial int, unread varchar)")
            statements.append(self._insert(table, SIZES[table]))
        self._commit(statements)

    def advance(self):
        """Commits a few transactions. Most touch one or two tables, so that each way of refreshing gets its turn."""
        changes = [self._insert] * 4 + [self._update] * 4 + [self._delete] * 2 + [self._delete_in_two_steps]
        tables = self.random.sample(list(_TYPES), self.pick([1, 1, 2, 2, 4]))
        for _ in range(self.pick([1, 1, 2, 3])):
            self._commit(self.pick(changes)(self.pick(tables)) for _ in range(self.pick([1, 2, 3])))
            if self.random.random() < 0.3:
                self.pick([self._replace, self._replace, self._compact, self._compact, self._alter])(self.pick(tables))

    def expire(self):
        self.lake.execute("call ducklake_expire_snapshots('lake', older_than => now())")

    def break_tests(self, broken):
        self.lake.execute(f"update {self.schema}.switch set broken = {broken}")

    def _commit(self, statements):
        self.lake.execute("; ".join(["begin", *statements, "commit"]))

    def _values(self, table):
        def number(most):
            return "null" if self.random.random() < 0.05 else self.random.randint(1, most)

        text, money = self.pick(["'a'", "'b'", "'B'", "'c''s'", "null"]), f"{number(900)} / 100"
        # Sums of these are exact in any order.
        weight = self.pick(["0.25", "1.5", "3", "0e0", "null"])
        return {
            "orders": {
                "id": number(110),
                "customer_id": number(22),
                "day": f"date '2024-01-01' + {number(12)}::int",
                "status": text,
                "amount": money,
            },
            "items": {
                "order_id": number(110),
                "product_id": number(8),
                "qty": number(5),
                "weight": weight,
                "price": money,
            },
            "customers": {"id": number(22), "region": text, "tier": number(4)},
            "products": {"id": number(8), "brand": text, "cost": money},
        }[table] | {"unread": text}

    def _insert(self, table, count=None):
        rows = []
        for _ in range(count or self.pick([1, 1, 2, 5])):
            self.serial += 1
            values = self._values(table)
            rows += [f"({', '.join(map(str, values.values()))}, {self.serial})"] * self.pick([1] * 19 + [2])
        return f"insert into {self.schema}.{table} ({', '.join(values)}, serial) values {', '.join(rows)}"

    def _some_rows(self, table):
        column, value = self.pick(list(self._values(table).items())[:2])
        by_chance = f"serial % {max(5, SIZES[table] // 3)} = {self.random.randrange(5)}"
        is_large = SIZES[table] > 100
        return self.pick([by_chance, by_chance, f"serial > {self.serial - 4}", *[f"{column} = {value}"] * is_large])

    def _update(self, table):
        changed = self.random.sample(list(self._values(table).items()), self.pick([1, 1, 2]))
        assignments = ", ".join(f"{column} = {value}" for column, value in changed)
        return f"update {self.schema}.{table} set {assignments} where {self._some_rows(table)}"

    def _delete(self, table):
        if self.random.random() < 0.05:
            return f"delete from {self.schema}.{table}; {self._insert(table, SIZES[table])}"
        return f"delete from {self.schema}.{table} where {self._some_rows(table)}"

    def _delete_in_two_steps(self, table):
        """Deleting part of a file and then the rest makes the change feed list some rows twice."""
        self._commit([self._insert(table, 4)])
        return "; ".join(f"delete from {self.schema}.{table} where serial > {self.serial - n}" for n in (2, 4))

    def _replace(self, table):
        name = f"{self.schema}.{table}"
        self._commit([f"create or replace table {name} as from {name} where serial % 37 <> {self.serial % 37}"])

    def _compact(self, table):
        where = f"'lake', '{table}', schema => '{self.schema}'"
        self.lake.execute(f"call ducklake_rewrite_data_files({where}, delete_threshold => 0.001)")
        self.lake.execute(f"call ducklake_merge_adjacent_files({where})")

    def _alter(self, table):
        """A column that is dropped and added again loses its values, and the change feed shows nothing."""
        alter = f"alter table {self.schema}.{table}"
        name = list(self._values(table))[-2]
        kind = "int" if table == "customers" else "decimal(10, 2)"
        self._commit([f"{alter} drop column {name}"])
        self._commit([f"{alter} add column {name} {kind}"])
        self._commit(
            [f"update {self.schema}.{table} set {name} = serial % 7 where serial % 4 <> 0"] * self.pick([0, 1, 1])
        )
