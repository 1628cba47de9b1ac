"""Lists the points on which a dbt project is read differently from a Lakemill project."""

from typing import NamedTuple


class Conventions(NamedTuple):
    """Holds the rules by which one project is read. Each is true of dbt, and false of Lakemill."""

    # `no` is false and `010` is 8, and a key may be given twice.
    yaml_1_1: bool = False
    # A project may make up fields of its own.
    allows_unknown_fields: bool = False
    # Files count only in the folders that the project file names.
    fixed_folders: bool = False
    # The keys right under `models` in the project file name packages, and not folders.
    defaults_by_package: bool = False
    # In a property file, a model's settings count only under `config`.
    settings_under_config: bool = False
    # The project file, the profile and selectors.yml see only the variables of the command line.
    root_files_lack_vars: bool = False
    # In the project file, a key with a mapping under it and no `+` names a folder, even if it is `meta`.
    mappings_need_plus: bool = False
    # Only a source's own `schema` and `database`, and a table's own `identifier`, say where that table is.
    sources_stay_put: bool = False
    # `config.get` gives dbt's default for a setting that dbt has, even if that is none.
    settings_have_defaults: bool = False
    # Defining a macro such as `create_table_as` changes how models are built.
    macros_change_building: bool = False
    # `target.name` comes from the profile, and not from the environment.
    target_from_profile: bool = False

    # An undefined name prints as nothing.
    undefined_is_blank: bool = False
    # Tags in SQL comments are rendered too.
    renders_comments: bool = False

    # A model is named for its file, whatever its `name` says.
    names_models_by_file: bool = False
    # `schema: x` means the schema `<default schema>_x`.
    prefixes_custom_schemas: bool = False
    # A bare table name is looked up in `main`, whatever the default schema is.
    sessions_in_main: bool = False
    # Properties or tests of no model, repeated column names and Python variables that a table hides are only warned of.
    tolerates_mistakes: bool = False
    # A model's or a test's file that holds nothing is passed over.
    skips_empty_files: bool = False
    # A value that a nearer setting replaces is not looked at.
    checks_only_final_values: bool = False
    # A table's columns stand in the order of its contract.
    orders_by_contract: bool = False
    # A step reads rows in their stored order, and a table keeps the order of an inner ORDER BY.
    keeps_row_order: bool = False
    # Seeds are read as dbt-duckdb reads them, and a type for a column that a seed lacks is passed over.
    dbt_seed_types: bool = False
    # A declared test gets the defaults of its property file's folder, and not of its model's.
    tests_go_by_property_file: bool = False
    # A test's arguments are pasted into SQL, so quotes in `values` come escaped, and `to` may name any table.
    test_arguments_are_sql: bool = False

    # `full_refresh: true` rebuilds an incremental model on every run.
    full_refresh_always: bool = False
    # Rows are replaced whole unless the model names the `merge` strategy.
    merges_only_by_name: bool = False
    # With no key, `delete_insert` deletes nothing and `merge` matches nothing.
    keyless_batch_appends: bool = False


LAKEMILL = Conventions()
DBT = Conventions(*(True for _ in Conventions._fields))
