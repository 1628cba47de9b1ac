"""A shop's marts, written as a dbt user would: staging views, and plain tables with no incremental settings."""

from benchmarks.datasets import Dataset
from benchmarks.project import Model, Project

_ORDERS_PER_CUSTOMER = 10
_PRODUCTS = 20_000
_SECONDS_OF_HISTORY = 3 * 365 * 86_400
# Each hour, one order in this many is new, and as many are edited.
_HOURLY_SHARE = 2000
# Edits fall among this share of the orders, the newest.
_RECENT_SHARE = 50

_MODELS = {
    "order_facts": (
        "order_id",
        """with items as (
            select order_id, count(*) as item_count, sum(quantity) as units, sum(quantity * unit_price) as gross
            from {stg_order_items} group by order_id
        ), payments as (
            select order_id, sum(amount) filter (where method <> 'voucher') as paid, max(paid_at) as last_paid_at
            from {stg_payments} group by order_id
        )
        select o.order_id, o.customer_id, c.country, c.segment, o.ordered_at, o.order_date, o.status, o.channel,
            i.item_count, i.units, coalesce(i.gross, 0) as gross, coalesce(p.paid, 0) as paid, p.last_paid_at
        from {stg_orders} o
        left join items i using (order_id)
        left join payments p using (order_id)
        left join {stg_customers} c using (customer_id)""",
    ),
    "order_lines": (
        "item_id",
        """select i.item_id, i.order_id, o.order_date, o.status, i.product_id, p.category, p.brand, i.quantity,
            i.quantity * i.unit_price as revenue, i.quantity * (i.unit_price - p.cost) as margin
        from {stg_order_items} i join {stg_orders} o using (order_id) join {stg_products} p using (product_id)""",
    ),
    "customer_lifetime": (
        "customer_id",
        """with totals as (
            select customer_id, count(*) as orders, sum(gross) as spent, min(order_date) as first_order,
                max(order_date) as last_order, count(distinct channel) as channels
            from {order_facts} where status <> 'cancelled' group by customer_id
        )
        select c.*, coalesce(t.orders, 0) as orders, coalesce(t.spent, 0) as spent, first_order, last_order, channels
        from {stg_customers} c left join totals t using (customer_id)""",
    ),
    "latest_orders": (
        "customer_id",
        """select customer_id, order_id, ordered_at, status from {stg_orders}
        qualify row_number() over (partition by customer_id order by ordered_at desc, order_id desc) = 1""",
    ),
    "daily_revenue": (
        "",
        """select order_date, country, count(*) as orders, sum(gross) as gross, sum(paid) as paid,
            sum(sum(gross)) over (partition by country order by order_date) as gross_to_date
        from {order_facts} where status <> 'cancelled' group by order_date, country""",
    ),
    "product_sales": (
        "product_id",
        """select product_id, category, sum(quantity)::bigint as units, sum(revenue) as revenue, sum(margin) as margin
        from {order_lines} where status <> 'cancelled' group by all having sum(quantity) > 0""",
    ),
    "top_brands": (
        "brand",
        """select brand, sum(revenue) as revenue, count(distinct order_id) as orders
        from {order_lines} group by brand order by revenue desc, brand limit 20""",
    ),
}
_STAGING = {
    "stg_customers": "select id as customer_id, name, upper(country) as country, segment from raw.customers",
    "stg_products": "select id as product_id, category, brand, cost from raw.products",
    "stg_orders": """select id as order_id, customer_id, ordered_at, ordered_at::date as order_date, status, channel
        from raw.orders""",
    "stg_order_items": "select id as item_id, order_id, product_id, quantity, unit_price from raw.order_items",
    "stg_payments": "select id as payment_id, order_id, method, amount, paid_at from raw.payments",
}


def shop(orders: int) -> Project:
    customers = orders // _ORDERS_PER_CUSTOMER
    tables = {
        "customers": f"""select i as id, 'customer ' || i as name, ['de', 'fr', 'us', 'gb', 'jp'][1 + i % 5] as country,
            ['retail', 'trade', 'staff'][1 + (hash(i) % 3)::int] as segment from range({customers}) as ids(i)""",
        "products": f"""select i as id, 'category ' || i % 30 as category, 'brand ' || i % 200 as brand,
            (hash(i) % 2000 / 100)::decimal(9, 2) as cost from range({_PRODUCTS}) as ids(i)""",
        **_orders(0, orders, orders),
    }
    staging = [Model(name, sql, "view") for name, sql in _STAGING.items()]
    marts = [Model(name, sql, key=key) for name, (key, sql) in _MODELS.items()]
    return Project((*staging, *marts), Dataset(f"shop-{orders}", tables))


def hour(orders: int, number: int, *, scattered: bool) -> str:
    """New orders with their items and payments. Edited ones get another status, and one item another quantity."""
    count = max(1, orders // _HOURLY_SHARE)
    first = orders + (number - 1) * count
    among = orders if scattered else orders // _RECENT_SHARE
    edited = f"(select {first} - 1 - (hash(i, {number}) % {among})::bigint from range({count}) as ids(i))"
    inserts = (f"insert into raw.{table} {sql}" for table, sql in _orders(first, first + count, orders).items())
    return f"""begin;
        update raw.orders set status = if(id % 4 = 0, 'cancelled', 'returned') where id in {edited};
        update raw.order_items set quantity = quantity + 1 where id % 4 = 0 and order_id in {edited};
        {"; ".join(inserts)};
        commit"""


def _orders(first: int, end: int, orders: int) -> dict[str, str]:
    ids = f"range({first}, {end}) as ids(i)"
    moment = f"timestamp '2023-01-01' + to_seconds(i * {_SECONDS_OF_HISTORY} // {orders})"
    return {
        "orders": f"""select i as id, (hash(i) % {orders // _ORDERS_PER_CUSTOMER})::bigint as customer_id,
            {moment} as ordered_at, if(hash(i, 1) % 20 = 0, 'cancelled', 'shipped') as status,
            ['web', 'app', 'store'][1 + (hash(i, 2) % 3)::int] as channel from {ids}""",
        "order_items": f"""select i * 4 + n as id, i as order_id, (hash(i, n) % {_PRODUCTS})::bigint as product_id,
            1 + (hash(i, n, 1) % 4)::int as quantity, (20 + hash(i, n, 2) % 8000 / 100)::decimal(9, 2) as unit_price
            from (select i, unnest(range(1 + (hash(i, 3) % 3)::int)) as n from {ids})""",
        "payments": f"""select i as id, i as order_id, ['card', 'bank', 'voucher'][1 + (hash(i, 4) % 3)::int] as method,
            (hash(i, 5) % 30000 / 100)::decimal(9, 2) as amount, {moment} + interval 1 hour as paid_at from {ids}""",
    }
