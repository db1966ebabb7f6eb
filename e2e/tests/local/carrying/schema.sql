CREATE ROLE reader ROLE app;
CREATE ROLE "Odd 'role" ROLE app;
CREATE SCHEMA "odd, schema" AUTHORIZATION app;
GRANT ALL ON SCHEMA public TO PUBLIC;
ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC;
ALTER DATABASE app SET app.inherited = 'from the database';

CREATE TABLE orders AS SELECT * FROM (VALUES ('acme', 1), ('acme', 2), ('zenith', 3)) _ (tenant, id);
ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON orders USING (tenant = current_setting('app.tenant', true));

-- Each has a setting of its own, whose name is in no client's traffic.
CREATE TABLE notes (session int, text text);
CREATE FUNCTION on_note() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN PERFORM set_config('by.trigger', NEW.text, false); RETURN NEW; END $$;
CREATE TRIGGER on_note BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION on_note();
CREATE FUNCTION in_sql(text) RETURNS text LANGUAGE sql AS $$ SELECT set_config('by.sql', $1, false) $$;
CREATE FUNCTION in_atomic(text) RETURNS text BEGIN ATOMIC SELECT set_config('by.atomic', $1, false); END;
CREATE FUNCTION in_clause() RETURNS int LANGUAGE sql SET "by.clause" = 'inside' AS 'SELECT 1';
CREATE PROCEDURE in_procedure() LANGUAGE plpgsql
    AS $$ BEGIN SET proc.name = 'called'; SET lock_timeout = '77min'; END $$;
CREATE VIEW in_view AS SELECT set_config('by.view', 'seen', false);

CREATE FUNCTION computes(text) RETURNS text LANGUAGE plpgsql
    AS $$ BEGIN RETURN set_config('computed.' || $1, 'inside', false); END $$;
CREATE FUNCTION delegates() RETURNS text LANGUAGE sql AS $$ SELECT public.computes('x') $$;
CREATE FUNCTION locks() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock_shared(7)';
