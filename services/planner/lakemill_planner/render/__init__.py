"""Templates in, SQL text out."""
