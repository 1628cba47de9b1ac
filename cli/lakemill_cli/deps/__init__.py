"""Installs dbt packages: it reads what a project declares, resolves the versions, and fetches the files."""
