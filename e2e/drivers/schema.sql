-- What every client of e2e/tests/local/drivers.rs works on. A client sets app.client to the start of
-- its name and work_mem to 7MB, writes 1, 2, 3... until `stop` has a row, and prints the last number.

-- No key, so that a write that was sent twice shows.
CREATE TABLE writes (client text DEFAULT current_setting('application_name'), n int);
CREATE TABLE stop ();

CREATE FUNCTION check_session() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF split_part(NEW.client, '-', 1) <> current_setting('app.client')
        OR current_setting('work_mem') <> '7MB'
    THEN
        RAISE '% has app.client = % and work_mem = %',
            NEW.client, current_setting('app.client'), current_setting('work_mem');
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER check_session BEFORE INSERT ON writes FOR EACH ROW EXECUTE FUNCTION check_session();
