"""What a home's databases must learn when the home has been moved, copied or restored.

Until then they name the original's files and sockets, which may still be there and in use.
"""

from pathlib import Path

# Each of these has a `path`, which is absolute unless `path_is_relative`.
_WITH_PATHS = ("schema", "table", "data_file", "delete_file", "files_scheduled_for_deletion")

# The original's runner would get this stack's loads and lend it sessions.
FORGET_RUNNERS = """
do $$ begin
    if to_regclass('runners') is not null then delete from runners; end if;
end $$
"""


def point_lake_at(folder: Path) -> str:
    """Returns the statement that makes the lake's database look for its files in the folder."""
    updates = "\n".join(
        f"update ducklake_{table} set path = new_path || substr(path, length(old_path) + 1) "
        "where not path_is_relative and starts_with(path, old_path);"
        for table in _WITH_PATHS
    )
    # In hexadecimal, no folder's name can end the statement.
    return f"""
do $$ declare old_path text; new_path text := convert_from('\\x{bytes(folder).hex()}', 'UTF8') || '/'; begin
    if to_regclass('ducklake_metadata') is null then return; end if;
    select value into old_path from ducklake_metadata where key = 'data_path';
    update ducklake_metadata set value = new_path where key = 'data_path';
    {updates}
end $$
"""
