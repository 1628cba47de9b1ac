"""Provides dbt's template context and its naming of tables, which any project may use."""
