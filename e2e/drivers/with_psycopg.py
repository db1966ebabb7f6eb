"""A client on psycopg 3. See schema.sql."""

import sys
import time

import psycopg

INSERT = "INSERT INTO writes (n) VALUES (%s)"

with psycopg.connect(sys.argv[1], autocommit=True, prepare_threshold=0) as db:
    db.execute("SELECT set_config(%s, %s, false)", ["app.client", "psycopg"])
    db.execute("SET work_mem = '7MB'")
    db.execute("PREPARE more AS SELECT NOT EXISTS (SELECT FROM stop)")
    n = 0
    while db.execute("EXECUTE more").fetchone() == (True,):
        db.execute(INSERT, [n + 1])
        with db.transaction():
            db.execute(INSERT, [n + 2])
        # This one is a pipeline.
        db.cursor().executemany(INSERT, [[n + 3], [n + 4]])
        n += 4
        time.sleep(0.005)
    print(n)
