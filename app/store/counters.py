"""Adds to a row of counters in one statement."""

from sqlalchemy import Table, TextClause, text


def increment_statement(table: Table) -> TextClause:
    """Inserts a row or, where its primary key is there, adds to each of the other columns."""
    keys = [column.name for column in table.primary_key]
    counters = [column.name for column in table.c if not column.primary_key]
    sums = ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in counters)
    # SQLite and PostgreSQL spell this alike, where SQLAlchemy has a construct for each.
    return text(
        f"INSERT INTO {table.name} ({', '.join(keys + counters)}) VALUES (:{', :'.join(keys + counters)}) "
        f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {sums}"
    )
