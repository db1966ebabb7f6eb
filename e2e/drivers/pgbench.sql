\if :n = 0
SET app.client = 'pgbench';
SET work_mem = '7MB';
PREPARE more AS SELECT NOT EXISTS (SELECT FROM stop);
\endif
\set n :n + 1
INSERT INTO writes (n) VALUES (:n);
\set n :n + 1
BEGIN;
INSERT INTO writes (n) VALUES (:n);
COMMIT;
EXECUTE more;
\sleep 5 ms
