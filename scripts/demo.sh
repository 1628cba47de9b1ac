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

say "Build and test the project. The first command also starts the local stack."
show lakemill build shop

say "The result."
show "$report"

say "Nothing has changed, so nothing is rebuilt."
show lakemill build shop

say "An order arrives with no lines. A test stops it, and readers keep the last good tables."
show "echo '2001,7,4,placed,2026-03-31 09:00:00,2026-03-31 09:00:00' >> shop/seeds/raw_orders.csv"
status=0
show lakemill build shop || status=$?
[ "$status" = 1 ] || { echo "That build should have failed its test." >&2; exit 1; }

say "Its line arrives. The incremental table takes only the recent orders."
show "echo '2001,1,00108,10' >> shop/seeds/raw_order_lines.csv"
show lakemill build shop
show "$report"
