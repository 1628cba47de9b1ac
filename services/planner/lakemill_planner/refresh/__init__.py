"""Works out how a table can be brought up to date from what changed in its inputs. Nothing here reads a row.

`reader` turns a query into operators, each of which has its rule in `operators/`. `slicings` finds the keys by which
the query can be computed a part at a time, `folding` splits it at its aggregates, and `recipes` puts it all together.
"""
