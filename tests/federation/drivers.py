"""Python's usual ways to PostgreSQL, against the address in the first argument."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas
import psycopg
import sqlalchemy

address = f"{sys.argv[1]}?options=-cpurpose%3Dtest"
march = datetime(2025, 3, 1, 18, tzinfo=UTC)

with psycopg.connect(f"postgres://{address}") as connection:
    values = """
        SELECT at, plate, CAST(at AS DATE), 9007199254740993, 0.5, CAST(-12345.06 AS DECIMAL(9, 2)), at = %s, NULL
        FROM sightings WHERE plate <> %s AND LENGTH(plate) > %s AND at < %s
    """
    expected = (march, "P3", date(2025, 3, 1), 9007199254740993, 0.5, Decimal("-12345.06"), True, None)
    for binary in [False, True]:
        for prepare in [False, True]:
            given = [march, "'; --", 1, date(2025, 6, 1)]
            rows = connection.execute(values, given, binary=binary, prepare=prepare).fetchall()
            assert rows == [expected], rows
    try:
        connection.execute("UPDATE sightings SET plate = ''")
        sys.exit("it wrote")
    except psycopg.errors.InsufficientPrivilege:
        connection.rollback()
    assert connection.execute("SELECT seats FROM traffic.vehicles WHERE plate = %s", ["P4"]).fetchall() == [(4,)]

for driver in ["psycopg", "psycopg2"]:
    engine = sqlalchemy.create_engine(f"postgresql+{driver}://{address}")
    inspector = sqlalchemy.inspect(engine)
    assert sorted(inspector.get_table_names()) == ["alerts", "sightings"]
    assert inspector.get_table_names("traffic") == ["vehicles"]
    assert "traffic" in inspector.get_schema_names()
    columns = inspector.get_columns("vehicles", "traffic")
    assert [(column["name"], str(column["type"])) for column in columns[:2]] == [("plate", "TEXT"), ("seats", "BIGINT")]
    frame = pandas.read_sql("SELECT at, seats FROM sightings JOIN traffic.vehicles USING (plate) ORDER BY at", engine)
    assert list(frame["seats"]) == [3, 4]
    assert frame["at"][0] == march
    assert sorted(pandas.read_sql_table("sightings", engine)["plate"]) == ["P3", "P4"]
