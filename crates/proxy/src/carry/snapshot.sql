-- A session's state, as rows of kind, name, value and parameter types.
-- $1 holds the names that custom settings may have, and $2 the name of this very statement.
SELECT 'set', name, pg_catalog.current_setting(name), ''
FROM pg_catalog.pg_settings
WHERE source = 'session' AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
UNION ALL
SELECT 'unlisted', name, value, ''
FROM pg_catalog.unnest(pg_catalog.string_to_array($1, ' ')) name, pg_catalog.current_setting(name, true) value
WHERE value IS NOT NULL
UNION ALL
SELECT CASE WHEN from_sql THEN 'prepare' ELSE 'parse' END, name, statement,
    pg_catalog.array_to_string(parameter_types::pg_catalog.oid[], ' ')
FROM pg_catalog.pg_prepared_statements
WHERE name <> $2
UNION ALL
SELECT 'wal', '', CASE WHEN pg_catalog.pg_is_in_recovery() THEN '0/0' ELSE pg_catalog.pg_current_wal_flush_lsn()::text END, ''
UNION ALL
SELECT 'lock', '', '', '' FROM pg_catalog.pg_locks
WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid()
UNION ALL
SELECT 'listen', '', '', '' FROM pg_catalog.pg_listening_channels()
UNION ALL
SELECT 'cursor', '', '', '' FROM pg_catalog.pg_cursors WHERE is_holdable
UNION ALL
SELECT 'temporary', '', '', '' FROM pg_catalog.pg_depend
WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid = pg_catalog.pg_my_temp_schema()
    AND pg_catalog.pg_my_temp_schema() <> 0
