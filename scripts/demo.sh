#!/bin/sh
# Builds a copy of examples/shop on a stack of its own, and leaves nothing behind.
set -eu
work=$(mktemp -d)
export LAKEMILL_HOME="$work/home"
unset LAKEMILL_SERVER
trap 'lakemill down >/dev/null; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
cp -R "$(dirname "$0")/../examples/shop" "$work/shop"
cd "$work"

say() { printf '\n# %s\n' "$*"; }
show() { printf '$ %s\n' "$*"; eval "$*"; }
report="lakemill query 'from marts.category_margins order by revenue desc'"

say "Build and test the project, and export its report to Excel. The first command also starts the local stack."
show lakemill apply shop --var workbook=out/weekly_sales.xlsx
show lakemill build shop

say "The result."
show "$report"
show ls shop/out

say "A unit test checks a model's logic on a few rows of its own."
show lakemill test shop --select test_type:unit

say "Nothing has changed, so nothing is rebuilt or exported."
show lakemill build shop

say "An order arrives with no lines. A test stops it, and readers keep the last good tables and workbook."
show "echo '2001,7,4,placed,2026-03-31 09:00:00,2026-03-31 09:00:00' >> shop/seeds/raw_orders.csv"
status=0
show lakemill build shop || status=$?
[ "$status" = 1 ] || { echo "That build should have failed its test." >&2; exit 1; }

say "Its line arrives. The incremental table takes only the recent orders, and the refresh of a plain one only that customer."
show "echo '2001,1,00108,10' >> shop/seeds/raw_order_lines.csv"
show lakemill build shop
show "$report"

say "A price rises. The snapshot keeps the old one."
show "sed -i.old 's/^00102,\\(.*\\),750,/00102,\\1,790,/' shop/seeds/raw_products.csv"
show lakemill build shop --select +price_history
show "lakemill query \"select product, price, dbt_valid_to from marts.price_history where sku = '00102' order by price\""
