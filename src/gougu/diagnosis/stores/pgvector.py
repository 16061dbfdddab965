"""PostgreSQL with pgvector. Every statement runs in a read-only transaction that is rolled back."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import psycopg
from psycopg.rows import tuple_row
from psycopg.sql import SQL, Identifier

from gougu.diagnosis.address import Address
from gougu.diagnosis.source import Page, Remedies, Source, collected
from gougu.diagnosis.stores import PAGE_ROWS, TIMEOUT, Choice, one_of
from gougu.kernels.rows import Array

_METRICS = {"l2": "euclidean", "ip": "dot", "cosine": "cosine", "l1": "manhattan"}
_OPERATORS = {"euclidean": "<->", "dot": "<#>", "cosine": "<=>", "manhattan": "<+>"}
_REMEDIES = Remedies(
    remove="DELETE them, or leave them out with WHERE. NULL and zero vectors come first under "
    "ORDER BY 1 - (v <=> q) DESC, so order by v <=> q.",
    change_metric="Use {metric}.",
    try_harder=(
        "SET hnsw.ef_search or ivfflat.probes higher, and under a filter SET hnsw.iterative_scan = strict_order."
    ),
    metric_names={
        metric: f"{_OPERATORS[metric]}, and an index with vector_{word}_ops" for word, metric in _METRICS.items()
    },
)

_VECTOR_COLUMNS = """
    SELECT attrelid::regclass::text, attname, attrelid::bigint, attnum, typname, typnamespace::regnamespace::text
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid JOIN pg_class ON pg_class.oid = attrelid
    WHERE typname IN ('vector', 'halfvec') AND relkind IN ('r', 'p', 'm') AND NOT attisdropped"""
_COLUMNS = """
    SELECT attname, atttypid::regtype::text IN ('smallint', 'integer', 'bigint', 'real', 'double precision', 'boolean'),
        EXISTS (SELECT FROM pg_index
                WHERE indrelid = attrelid AND indisprimary AND indnkeyatts = 1 AND indkey[0] = attnum)
    FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_OPERATOR_CLASSES = """
    SELECT opcname FROM pg_index JOIN pg_opclass ON pg_opclass.oid = indclass[0]
    WHERE indrelid = %s AND indkey[0] = %s"""


class _Column(NamedTuple):
    table: str  # quoted by the server, as is the schema
    name: str
    table_number: int
    number: int
    type: str
    schema: str  # of the extension


@contextmanager
def connect(address: Address) -> Iterator[Any]:
    given = {"connect_timeout": TIMEOUT, "user": address.user, "password": address.password, **address.options}
    with closing(psycopg.connect("postgresql://" + address.place.partition("://")[2], **given)) as connection:
        yield connection


@contextmanager
def _reading(connection: Any, name: str = "") -> Iterator[Any]:
    with connection.transaction(force_rollback=True):
        connection.execute("SET TRANSACTION READ ONLY")
        with connection.cursor(name, row_factory=tuple_row) as cursor:
            yield cursor


def _chosen_column(columns: list[_Column], choice: Choice) -> _Column:
    spellings = {name: each.table for each in columns for name in _spellings(each.table)}
    wanted, vector = choice.collection, choice.vector
    if wanted and wanted not in spellings and wanted.rpartition(".")[0] in spellings:
        wanted, _, vector = wanted.rpartition(".")
    table = one_of("table of vectors", spellings.get(wanted or "", wanted), set(spellings.values()))
    own = {each.name: each for each in columns if each.table == table}
    return own[one_of("column of vectors", vector, own)]


def _spellings(table: str) -> list[str]:
    return [table, table.replace('"', ""), "public." + table.replace('"', "")]


def _pages(connection: Any, column: _Column, key: Any, others: dict[str, Any]) -> Iterator[Page]:
    """One cursor sees one snapshot, and needs no key to page by. In binary, a vector is four bytes and its values."""
    vector = SQL("{}.{}({})").format(SQL(column.schema), Identifier(f"{column.type}_send"), Identifier(column.name))
    stored = ">f2" if column.type == "halfvec" else ">f4"
    fields = SQL(", ").join([key, vector, *others.values()])
    with _reading(connection, "gougu_doctor") as cursor:
        cursor.execute(SQL("SELECT {} FROM {}").format(fields, SQL(column.table)), binary=True)
        while rows := cursor.fetchmany(PAGE_ROWS):
            vectors = [row[1] and np.frombuffer(row[1], stored, offset=4) for row in rows]
            yield Page([row[0] for row in rows], vectors, [dict(zip(others, row[2:], strict=True)) for row in rows])


def read(connection: Any, choice: Choice, name: str | None) -> Source:
    with _reading(connection) as cursor:
        column = _chosen_column([_Column(*row) for row in cursor.execute(_VECTOR_COLUMNS)], choice)
        described = cursor.execute(_COLUMNS, [column.table_number]).fetchall()
        classes = cursor.execute(_OPERATOR_CLASSES, [column.table_number, column.number]).fetchall()
    indexed = [metric for word, metric in _METRICS.items() if (f"{column.type}_{word}_ops",) in classes]
    # The metric is chosen with each query, so the user's word comes first. An index only says what it serves.
    metric = choice.metric if choice.metric in _OPERATORS else next(iter(indexed), None)
    notes = [f"Speed: no index serves {metric}, so each query reads the whole table."] * bool(
        indexed and metric not in indexed
    )

    fields = {
        field: Identifier(field) if is_plain else SQL("{}::text").format(Identifier(field))
        for field, is_plain, _ in described
        if field != column.name
    }
    key_name = one_of("column", choice.id, fields) if choice.id else next((row[0] for row in described if row[2]), "")
    key, table, vector = fields.pop(key_name, SQL("ctid::text")), SQL(column.table), Identifier(column.name)

    def search(query: Array, k: int) -> list[tuple[Any, float]]:
        schema, operator = SQL(column.schema), SQL(_OPERATORS[str(metric)])
        statement = SQL("SELECT {}, {} OPERATOR({}.{}) {}::{}.{} FROM {} ORDER BY 2 LIMIT {}")
        parts = key, vector, schema, operator, str(query.tolist()), schema, Identifier(column.type), table, k
        with _reading(connection) as cursor:
            return list(cursor.execute(statement.format(*parts)))

    contents = collected(
        _pages(connection, column, key, fields),
        np.float16 if column.type == "halfvec" else np.float32,
        (key_name or "ctid", column.name),
    )
    update = f"UPDATE {column.table} SET {vector.as_string()} = l2_normalize({vector.as_string()})"
    remedies = replace(_REMEDIES, normalize=f"Run {update}, and normalise every query.")
    name = name or f"the PostgreSQL table {column.table}"
    return Source(name, contents, metric, search if metric else None, remedies, notes=tuple(notes))
