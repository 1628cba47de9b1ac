"""What the catalog does unasked. Every replica runs all of these, and Postgres sees that each acts once."""
