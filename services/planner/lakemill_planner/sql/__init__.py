"""SQL text in, vetted queries out. DuckDB's parser is the authority."""
