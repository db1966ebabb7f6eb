//! What the sessions say. `{v}` is a random string literal, `{n}` a number, `{s}` the session's.

#[derive(Clone, Debug)]
pub enum Step {
    Simple(String),
    /// In the extended protocol, with text parameters.
    Bound(String, Vec<String>),
    /// Keeps a statement of the protocol, in one of the session's slots.
    Prepare(usize, String),
    Execute(usize, String),
    Close(usize),
    /// Removes one by SQL.
    Deallocate(usize),
}

pub const SLOTS: usize = 3;

/// After any of these, a session must be carried. `$1 = name` binds that name, and a value to `$2`.
pub const ORDINARY: &[&str] = &[
    "SET work_mem = '{n}MB'",
    "set session Work_Mem to {n}00",
    "SET LOCAL work_mem = '{n}MB'",
    "SET work_mem TO DEFAULT",
    "SET work_mem FROM CURRENT",
    "SET work_mem = 'nonsense'",
    "RESET work_mem",
    "RESET ALL",
    "SET statement_timeout = '{n}h'",
    "SET random_page_cost = 1.{n}345678",
    "SET enable_seqscan = off",
    "SET extra_float_digits = -3",
    "SET DateStyle = German, DMY",
    "SET application_name = {v}",
    "SET standard_conforming_strings = off",
    "SET bytea_output = escape",
    "SET TIME ZONE 'Asia/Kathmandu'",
    "SET TIME ZONE -7",
    "SET TIME ZONE INTERVAL '+05:30' HOUR TO MINUTE",
    "SET TIME ZONE LOCAL",
    "RESET TIME ZONE",
    "SET SCHEMA 'odd, schema'",
    r#"SET search_path = "$user", "odd, schema", public"#,
    "SET search_path = ''",
    "SET search_path = {v}",
    "SET NAMES 'UTF8'",
    "SET NAMES DEFAULT",
    "SET XML OPTION DOCUMENT",
    "SET ROLE reader",
    r#"SET SESSION ROLE "Odd 'role""#,
    "SET LOCAL ROLE reader",
    "SET ROLE NONE",
    "SET ROLE postgres",
    "RESET ROLE",
    "SELECT set_config('role', 'reader', false)",
    "SET SESSION AUTHORIZATION app",
    "RESET SESSION AUTHORIZATION",
    "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
    "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE, DEFERRABLE",
    "SET TRANSACTION READ ONLY",
    "SET app.tenant = 'acme'",
    "SET SESSION app.tenant TO zenith",
    "SET LOCAL app.tenant = 'acme'",
    "RESET app.tenant",
    "SET app.a = {v}",
    "SET app.a = {v}; SELECT 1 / 0",
    "SET app.inherited = {v}",
    r#"SET "App"."B" = {v}"#,
    r#"SET "app.b" = {v}"#,
    "/* a /* nested */ comment */ SET app /* . */ . -- here\n c = {v}",
    "SET app.three.parts$1 = -{n}.5",
    "SET app.ü = {v}",
    "SET plpgsql.print_strict_params = on",
    "SELECT set_config('app.a', {v}, false)",
    "SELECT set_config('app.b', {v}, true)",
    "SELECT set_config('app.b', NULL, false)",
    "SELECT pg_catalog.SET_CONFIG ( $q$app.c$q$ , {v}, false)",
    "SELECT set_config('app.c'::text, 'a' || {v}, false), set_config('work_mem', '{n}MB', false)",
    "SELECT set_config($1, $2, false) -- $1 = app.bound",
    "SELECT set_config($1, $2, true) -- $1 = app.bound",
    "SELECT set_config($1::text, $2::text, false) -- $1 = app.tenant",
    "UPDATE pg_settings SET setting = '{n}00' WHERE name = 'work_mem'",
    "DO $$ BEGIN PERFORM set_config('app.do', 'performed', false); END $$",
    "DO $$ BEGIN SET app.block = {n}; SET work_mem = '{n}MB'; END $$",
    "DO 'BEGIN PERFORM set_config(''app.do'', ''quoted'', false); END'",
    "SELECT public.in_sql({v})",
    "SELECT public.in_atomic({v})",
    "SELECT public.in_clause()",
    "CALL public.in_procedure()",
    "INSERT INTO public.notes VALUES ({s}, {v})",
    "PREPARE a AS SELECT {n}",
    "PREPARE b (int8, text) AS SELECT $1 + {n}, pg_typeof($1)::text, $2",
    r#"prepare "C; c" as select count(*) from public.orders"#,
    // The server lists the whole line as the text of both.
    "INSERT INTO public.notes VALUES ({s}, ';'); PREPARE d AS SELECT ';{n}'; PREPARE e AS SELECT 0",
    "PREPARE f AS INSERT INTO public.notes VALUES ({s}, 'prepared')",
    "EXECUTE f",
    "DEALLOCATE a",
    r#"DEALLOCATE PREPARE "C; c""#,
    "DEALLOCATE ALL",
    "DISCARD ALL",
    "DISCARD PLANS",
    "DISCARD TEMP",
    "SELECT pg_advisory_xact_lock_shared(1)",
    "NOTIFY nobody",
];

/// After any of these, a session may be closed. It must be, while it [`HOLDS`] something.
pub const RISKY: &[&str] = &[
    "SELECT pg_advisory_lock({s})",
    "SELECT public.locks()",
    "CREATE TEMP TABLE scratch AS SELECT {n}",
    "LISTEN news",
    "DO $$ BEGIN LISTEN rumours; END $$",
    "DECLARE held CURSOR WITH HOLD FOR SELECT {n}",
    "SELECT set_config('computed.' || x, {v}, false) FROM lower('X') x",
    "SELECT set_config('computed.x' || 'y', {v}, false)",
    "SELECT set_config('computed.' || $1, $2, false) -- $1 = x",
    "SELECT set_config($1 || 'y', $2, false) -- $1 = computed.x",
    "SELECT set_config('computed.x'\n'y', {v}, false)",
    r"SELECT set_config(E'computed.\x78', {v}, false)",
    r#"SET U&"computed.\0078" = {v}"#,
    "SET app.ü = 1; SET NAMES 'LATIN1'",
    "SET app.a = '雪'; SET NAMES 'LATIN1'",
    "SET NAMES 'LATIN1'",
    "SELECT public.computes('x')",
    "SELECT public.delegates()",
    "SELECT * FROM public.in_view",
    "DO $$ BEGIN EXECUTE format('SET %I.%I = 1', 'computed', 'x'); END $$",
    "PREPARE g AS SELECT set_config($1, 'executed', false); EXECUTE g('computed.x')",
];

pub const HOLDS: &str = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid() \
    UNION SELECT 2 FROM pg_class WHERE relnamespace = pg_my_temp_schema() \
    UNION SELECT 3 FROM pg_listening_channels() UNION SELECT 4 FROM pg_cursors ORDER BY 1";

/// For the slots. Each takes one parameter.
const KEPT: &[&str] = &[
    "SELECT length($1)::text || ' {n}'",
    "SELECT set_config('app.kept', $1, false)",
    "SELECT id::text FROM public.orders WHERE tenant <> $1 ORDER BY id",
    "INSERT INTO public.notes VALUES ({s}, $1)",
];

const VALUES: &[&str] = &[
    "acme",
    "",
    " ",
    "it's",
    r#"a "b", c"#,
    r"back\slash",
    "two\nlines",
    "$$;--",
    "é雪",
    "DEFAULT",
];

pub const OPTIONS: &[&str] = &[
    "",
    "",
    "-c work_mem=3MB -c app.tenant=zenith",
    r"-c app.a=two\ words --search-path=public -c TimeZone=Europe/Oslo",
    "-c role=reader",
];

const SETTINGS: &str = "work_mem statement_timeout lock_timeout random_page_cost enable_seqscan \
    extra_float_digits DateStyle application_name standard_conforming_strings bytea_output TimeZone \
    search_path client_encoding xmloption role session_authorization default_transaction_isolation \
    default_transaction_read_only default_transaction_deferrable transaction_isolation \
    app.tenant app.a app.b app.c app.inherited app.three.parts$1 app.ü app.bound app.do app.block \
    app.kept by.trigger by.sql by.atomic by.clause by.view proc.name computed.x computed.xy";

/// Shows a session's whole state, in ASCII whatever its encoding.
pub fn probe(session: usize) -> Vec<Step> {
    // In hex, or the proxy could learn the settings' names from the probe itself.
    let names: String = SETTINGS.bytes().map(|byte| format!("{byte:02x}")).collect();
    let shown = |text: &str| format!("encode(convert_to({text}, 'UTF8'), 'escape')");
    let simple = [
        format!(
            "SELECT {} FROM string_to_table(convert_from(decode('{names}', 'hex'), 'UTF8'), ' ') n",
            shown("n || '=' || quote_nullable(current_setting(n, true))")
        ),
        "SELECT current_user, session_user, ARRAY(SELECT id FROM public.orders ORDER BY 1)".into(),
        format!("SELECT count(*) FROM public.notes WHERE session = {session}"),
        "SELECT CASE WHEN from_sql THEN name ELSE statement END, parameter_types::text \
         FROM pg_prepared_statements ORDER BY 1, 2"
            .into(),
        HOLDS.into(),
    ];
    let prepared = ["a", "b(1, 'x')", r#""C; c""#, "d", "e"].map(|it| format!("EXECUTE {it}"));
    simple.into_iter().chain(prepared).map(Step::Simple).collect()
}

pub struct Author {
    pub rng: fastrand::Rng,
    pub session: usize,
}

impl Author {
    pub fn pick(&mut self, among: &[&'static str]) -> &'static str {
        among[self.rng.usize(..among.len())]
    }

    pub fn statement(&mut self, template: &str) -> Step {
        let Some((sql, name)) = template.split_once(" -- $1 = ") else {
            let sql = self.fill(template);
            return match self.rng.bool() && !sql.contains(';') {
                true => Step::Bound(sql, Vec::new()),
                false => Step::Simple(sql),
            };
        };
        Step::Bound(sql.to_owned(), vec![name.to_owned(), self.pick(VALUES).to_owned()])
    }

    /// One ordinary step, or a whole transaction of them.
    pub fn passage(&mut self) -> Vec<Step> {
        if self.rng.u8(..5) > 0 {
            return vec![self.step()];
        }
        let mut steps = vec![Step::Simple("BEGIN; SAVEPOINT s".into())];
        for _ in 0..self.rng.u8(1..6) {
            steps.push(match self.rng.u8(..4) {
                0 => Step::Simple(self.pick(&["SAVEPOINT s", "ROLLBACK TO s", "RELEASE s"]).into()),
                _ => self.step(),
            });
        }
        steps.push(Step::Simple(self.pick(&["COMMIT", "ROLLBACK"]).into()));
        steps
    }

    fn step(&mut self) -> Step {
        let (slot, kept, ordinary) =
            (self.rng.usize(..SLOTS), self.pick(KEPT), self.pick(ORDINARY));
        match self.rng.u8(..24) {
            0..3 => Step::Prepare(slot, self.fill(kept)),
            3..6 => Step::Execute(slot, self.pick(VALUES).to_owned()),
            6 => Step::Close(slot),
            7 => Step::Deallocate(slot),
            _ => self.statement(ordinary),
        }
    }

    fn fill(&mut self, template: &str) -> String {
        let value = self.pick(VALUES);
        let literal = match self.rng.u8(..3) {
            0 => format!("$v${value}$v$"),
            1 => format!("E'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
            _ => format!("'{}'", value.replace('\'', "''")),
        };
        let filled = template.replace("{n}", &self.rng.u8(1..10).to_string());
        filled.replace("{s}", &self.session.to_string()).replace("{v}", &literal)
    }
}
