//! What a piece of SQL may do to its session, judged from its text alone.
//!
//! Postgres can list nearly all of a session's state. It cannot list custom settings, so this
//! gathers every name that one could have, and notes where a name may be computed.

use std::collections::BTreeSet;

use super::lexer::{Lexer, Quoting, Token, is_in_word, unquote};
use crate::reason::Reason;

const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 255;
pub const MOST_NAMING: usize = 32;
/// Of code in strings in code.
const DEEPEST: u8 = 4;
/// How far to look for the end of a call.
const LONGEST_CALL: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// The custom settings that it may set, in lower case.
    pub names: BTreeSet<Vec<u8>>,
    /// It may change something that outlasts its transaction.
    pub is_stateful: bool,
    /// It may leave something that nobody can ask for.
    pub hides: Option<Reason>,
    pub prepares: bool,
    pub listens: bool,
}

impl Effects {
    pub fn hide(&mut self, reason: Reason) {
        self.is_stateful = true;
        self.hides.get_or_insert(reason);
    }

    /// Anything that is not a custom setting's name is ignored: Postgres lists it, or refuses it.
    pub fn name(&mut self, name: &[u8]) {
        if !name.contains(&b'.') || !name.iter().all(|it| is_in_word(*it) || *it == b'.') {
            return;
        }
        if name.len() > LONGEST_NAME || self.names.len() >= MOST_NAMES {
            return self.hide(Reason::TooLarge);
        }
        // Even a local setting leaves an empty one behind, where there was none.
        self.is_stateful |= self.names.insert(name.to_ascii_lowercase());
    }
}

/// Where some SQL stands, which decides what is a command in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Query,
    /// Its parameters will come in `Bind` messages.
    Statement,
    /// A function's or a `DO`'s.
    Body,
    /// A string that is executed, and may be completed first.
    Template,
    /// A later piece of one. If it begins with `SET`, that belongs to an `UPDATE`.
    Piece,
}

pub struct Scanner<'a, W> {
    pub effects: &'a mut Effects,
    /// Is told the hash of every word that may name a function.
    pub word: W,
    /// The parameters that name settings, counted from one.
    pub naming: BTreeSet<usize>,
}

impl<W: FnMut(u32)> Scanner<'_, W> {
    pub fn scan(&mut self, sql: &[u8], quoting: Quoting, place: Place) {
        self.statements(Lexer { rest: sql, quoting }, place, 0);
    }

    fn statements(&mut self, mut lexer: Lexer, place: Place, depth: u8) {
        let start = Token::Sign(if place == Place::Piece { b',' } else { b';' });
        let (mut before, mut command) = (start, start);
        let mut is_routine = false;
        while let Some(token) = lexer.next() {
            let begins = before == Token::Sign(b';')
                || (place == Place::Body
                    && before.is_any(&["begin", "then", "else", "loop", "atomic"]));
            if begins {
                (command, is_routine) = (token, false);
            }
            match token {
                Token::Word(word) => {
                    // A bracket follows, perhaps after a comment; or it is as in `row.function`.
                    let next = lexer.rest.iter().find(|it| **it > b' ');
                    if matches!(next, Some(b'(' | b'-' | b'/')) || before == Token::Sign(b'.') {
                        (self.word)(hash(word));
                    }
                    if begins {
                        self.command(token, lexer.clone(), place);
                    }
                    match keyword(word) {
                        Keyword::None => {}
                        Keyword::Stateful => self.effects.is_stateful = true,
                        Keyword::Hides(reason) => self.effects.hide(reason),
                        Keyword::Routine => is_routine = command.is("create"),
                        Keyword::SetConfig => {
                            let is_bound = place == Place::Statement && !command.is("prepare");
                            self.set_config(lexer.clone(), is_bound);
                        }
                        Keyword::Execute if place == Place::Body => self.dynamic(&mut lexer, depth),
                        Keyword::Execute => self.effects.is_stateful = true,
                        Keyword::RunsSql if lexer.eat(|it| it == Token::Sign(b'(')) => {
                            self.template(&mut lexer, depth)
                        }
                        Keyword::RunsSql => {}
                    }
                }
                Token::Text(text, quoting)
                    if command.is("do") || (is_routine && before.is("as")) =>
                {
                    self.nested(text, quoting, &lexer, Place::Body, depth);
                }
                Token::Escaped if lexer.peek() == Some(Token::Sign(b'(')) || command.is("do") => {
                    self.effects.hide(Reason::ComputedName);
                }
                _ => {}
            }
            if before.is("language") && command.is("do") && !token.is("plpgsql") {
                self.effects.hide(Reason::HiddenState);
            }
            before = token;
        }
    }

    fn command(&mut self, command: Token, lexer: Lexer, place: Place) {
        if command.is_any(&["set", "reset"]) {
            self.set(lexer, place);
        } else if command.is("load") && matches!(lexer.peek(), Some(Token::Text(..)) | None) {
            self.effects.hide(Reason::HiddenState);
        } else if command.is_any(&["prepare", "deallocate", "discard", "listen", "unlisten"]) {
            self.effects.is_stateful = true;
            self.effects.prepares |= command.is("prepare");
            self.effects.listens |= command.is("listen");
        }
    }

    /// After `SET` or `RESET`.
    fn set(&mut self, mut lexer: Lexer, place: Place) {
        let (mut ahead, mut is_local) = (lexer.clone(), false);
        if let Some(scope) = ahead.next().filter(|it| it.is_any(&["local", "session"]))
            && ahead.peek() != Some(Token::Sign(b'.'))
        {
            (lexer, is_local) = (ahead, scope.is("local"));
        }
        let mut name = Vec::new();
        loop {
            let Some(Token::Word(part)) = lexer.next() else {
                return self.effects.hide(Reason::ComputedName);
            };
            name.extend(part);
            if !lexer.eat(|it| it == Token::Sign(b'.')) {
                break;
            }
            name.push(b'.');
        }
        let may_go_on = name.contains(&b'%') || matches!(lexer.rest, [] | [b'%', ..]);
        let word = Token::Word(&name);
        if matches!(place, Place::Template | Place::Piece)
            && may_go_on
            && !word.is_any(&["all", "role", "authorization"])
        {
            self.effects.hide(Reason::ComputedName);
        }
        self.effects.is_stateful |= !is_local && !word.is_any(&["transaction", "constraints"]);
        self.setting(&name);
    }

    /// After the word `set_config`.
    fn set_config(&mut self, mut lexer: Lexer, is_bound: bool) {
        let sign = |sign: u8| move |token| token == Token::Sign(sign);
        if !lexer.eat(sign(b'(')) {
            return;
        }
        self.effects.is_stateful |= !ends_in_true(lexer.clone());
        while lexer.eat(sign(b'(')) {}
        let argument = lexer.next();
        while lexer.eat(|it| sign(b')')(it) || sign(b':')(it) || it.is_any(&["text", "varchar"])) {}
        match argument.filter(|_| lexer.eat(sign(b','))) {
            Some(Token::Text(name, _)) if !name.iter().any(|it| b"\\%'".contains(it)) => {
                self.setting(name)
            }
            Some(Token::Parameter(number)) if is_bound && self.naming.len() < MOST_NAMING => {
                _ = self.naming.insert(number)
            }
            _ => self.effects.hide(Reason::ComputedName),
        }
    }

    pub fn setting(&mut self, name: &[u8]) {
        // The last two change how statements are parsed, and Postgres does not report them.
        match Token::Word(name).is_any(&["seed", "transform_null_equals", "array_nulls"]) {
            true => self.effects.hide(Reason::HiddenState),
            false => self.effects.name(name),
        }
    }

    /// After PL/pgSQL's `EXECUTE`. The command must be spelt out, though its objects need not be.
    fn dynamic(&mut self, lexer: &mut Lexer, depth: u8) {
        // `GRANT EXECUTE ON`, and the end of `CREATE TRIGGER`.
        if lexer.peek().is_some_and(|it| it.is_any(&["on", "function", "procedure"])) {
            return;
        }
        let is_opening = |it: Token| {
            it.is_any(&["format", "pg_catalog"]) || matches!(it, Token::Sign(b'(' | b'.'))
        };
        while lexer.eat(is_opening) {}
        self.template(lexer, depth);
        let goes_on = |it: &Token| match it {
            Token::Word(word) => !it.is("loop") && matches!(keyword(word), Keyword::None),
            _ => *it != Token::Sign(b';'),
        };
        while let Some(token) = lexer.peek().filter(goes_on) {
            lexer.next();
            match token {
                Token::Text(text, quoting) => {
                    self.nested(text, quoting, lexer, Place::Piece, depth)
                }
                Token::Word(word) => (self.word)(hash(word)),
                _ => {}
            }
        }
    }

    /// At a string that is executed.
    fn template(&mut self, lexer: &mut Lexer, depth: u8) {
        match lexer.peek() {
            Some(Token::Text(text, quoting)) if spells_out_a_command(text) => {
                lexer.next();
                self.nested(text, quoting, lexer, Place::Template, depth);
            }
            _ => self.effects.hide(Reason::ComputedName),
        }
    }

    fn nested(&mut self, text: &[u8], quoting: Quoting, outer: &Lexer, place: Place, depth: u8) {
        let Some(code) = unquote(text, quoting).filter(|_| depth < DEEPEST) else {
            return self.effects.hide(Reason::ComputedName);
        };
        self.statements(Lexer { rest: &code, quoting: outer.quoting }, place, depth + 1);
    }
}

enum Keyword {
    None,
    Stateful,
    Hides(Reason),
    Routine,
    SetConfig,
    Execute,
    RunsSql,
}

fn keyword(word: &[u8]) -> Keyword {
    let mut lower = [0; 40];
    let Some(lower) = lower.get_mut(..word.len()) else { return Keyword::None };
    lower.copy_from_slice(word);
    lower.make_ascii_lowercase();
    match &*lower {
        b"set_config" => Keyword::SetConfig,
        b"execute" => Keyword::Execute,
        b"query_to_xml" | b"query_to_xml_and_xmlschema" | b"ts_stat" | b"crosstab" => {
            Keyword::RunsSql
        }
        b"function" | b"procedure" => Keyword::Routine,
        b"setseed"
        | b"dblink_connect"
        | b"dblink_connect_u"
        | b"pg_replication_origin_session_setup" => Keyword::Hides(Reason::HiddenState),
        b"temp"
        | b"temporary"
        | b"pg_temp"
        | b"hold"
        | b"pg_settings"
        | b"pg_advisory_lock"
        | b"pg_advisory_lock_shared"
        | b"pg_try_advisory_lock"
        | b"pg_try_advisory_lock_shared"
        | b"pg_advisory_unlock"
        | b"pg_advisory_unlock_shared"
        | b"pg_advisory_unlock_all" => Keyword::Stateful,
        _ => Keyword::None,
    }
}

/// Whether a call's last argument is `true`, which makes `set_config` local.
fn ends_in_true(lexer: Lexer) -> bool {
    let (mut depth, mut last) = (0_usize, [Token::Escaped; 2]);
    for token in lexer.take(LONGEST_CALL) {
        match token {
            Token::Sign(b')') if depth == 0 => {
                return last[0] == Token::Sign(b',') && last[1].is("true");
            }
            Token::Sign(b')') => depth -= 1,
            Token::Sign(b'(') => depth += 1,
            _ => {}
        }
        last = [last[1], token];
    }
    false
}

/// `'SELECT ' || anything` could call any function, and `anything` could be any command.
fn spells_out_a_command(text: &[u8]) -> bool {
    let mut lexer = Lexer { rest: text, quoting: Quoting::Plain };
    let Some(command @ Token::Word(_)) = lexer.next() else { return false };
    let is_open = matches!(lexer.peek(), None | Some(Token::Sign(b'%')));
    !(is_open && command.is_any(&["select", "call", "do", "execute"]))
}

/// FNV-1a, ignoring case. Postgres ignores what comes after a name's 63rd byte.
pub fn hash(word: &[u8]) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(byte | 0x20)).wrapping_mul(0x0100_0193);
    word.iter().take(63).fold(0x811c_9dc5, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(sql: &str, place: Place) -> (Effects, BTreeSet<usize>) {
        let mut effects = Effects::default();
        let mut scanner = Scanner { effects: &mut effects, word: drop, naming: BTreeSet::new() };
        scanner.scan(sql.as_bytes(), Quoting::Plain, place);
        let naming = scanner.naming;
        (effects, naming)
    }

    #[test]
    fn a_custom_name_is_found_in_every_spelling() {
        for sql in [
            "SET app.x = 1",
            "select 1; set session \"App\" . /* a /* b */ c */ X to 1",
            "SET LOCAL \"app.x\" = 1",
            "RESET app.x",
            "SELECT pg_catalog.set_config('app.x', 'a''b', false)",
            "SELECT \"set_config\"(($a$app.x$a$)::text, f(1), true)",
            "SELECT 'it''s', E'\\'', $$'$$ -- '\n; SET app.x = 1",
            "DO $$ BEGIN IF true THEN SET app.x = 1; END IF; END $$",
            "DO 'BEGIN PERFORM set_config(''app.x'', ''1'', false); END'",
            "DO $$ BEGIN EXECUTE format('SET app.x = %L', 1); END $$",
            "DO $$ BEGIN EXECUTE 'SET app.x TO ' || quote_literal(1); END $$",
            "SELECT query_to_xml('SELECT set_config(''app.x'', ''1'', false)', true, true, '')",
            "CREATE FUNCTION f() RETURNS void LANGUAGE sql AS $$ SET app.x = 1 $$",
        ] {
            let (effects, _) = scan(sql, Place::Query);
            assert_eq!((effects.names, effects.hides), ([b"app.x".to_vec()].into(), None), "{sql}");
        }
    }

    #[test]
    fn a_replication_origin_is_hidden_state() {
        let (effects, _) = scan("SELECT pg_replication_origin_session_setup('a')", Place::Query);
        assert_eq!(effects.hides, Some(Reason::HiddenState));
    }

    #[test]
    fn a_name_that_may_be_computed_is_noticed() {
        for sql in [
            "SELECT set_config('app.' || 'x', '1', false)",
            "SELECT set_config('app.'\n'x', '1', false)",
            "SELECT set_config(name, value, false) FROM settings",
            "SELECT set_config(E'app.\\x78', '1', false)",
            "SELECT U&\"set_confi\\0067\"('app.x', '1', false)",
            "SET U&\"app.\\0078\" = 1",
            "PREPARE p AS SELECT set_config($1, '1', false)",
            "DO $$ BEGIN EXECUTE 'SET app.' || x || ' = 1'; END $$",
            "DO $$ BEGIN EXECUTE 'SET app.x' || x || ' = 1'; END $$",
            "DO $$ BEGIN EXECUTE format('SET LOCAL %I = 1', x); END $$",
            "DO $$ BEGIN EXECUTE format('SELECT set_config(%L, 1, false)', x); END $$",
            "DO $$ BEGIN EXECUTE 'SELECT ' || x; END $$",
            "DO $$ BEGIN EXECUTE x; END $$",
        ] {
            assert_eq!(scan(sql, Place::Statement).0.hides, Some(Reason::ComputedName), "{sql}");
        }
        let (effects, naming) = scan("SELECT set_config($2, $1, true)", Place::Statement);
        assert_eq!((effects.hides, naming), (None, [2].into()));
    }

    #[test]
    fn ordinary_sql_has_no_effect() {
        for sql in [
            "UPDATE t SET a = 'SET app.x = 1; set_config(x)' -- set_config(y)",
            "BEGIN; SET TRANSACTION READ ONLY; SET LOCAL work_mem = 100; COMMIT",
            "INSERT INTO t VALUES ($x$ LISTEN a $x$) ON CONFLICT (a) DO UPDATE SET a = 'b'",
            "SELECT pg_advisory_xact_lock(1), set_config('work_mem', f(1, 2), true)",
            "DO $$ BEGIN RAISE 'Set % failed', 1; EXECUTE 'UPDATE ' || t || ' SET ' || c; END $$",
            "DO $$ BEGIN EXECUTE format('INSERT INTO %I SELECT $1.*', t) USING r; END $$",
        ] {
            assert_eq!(scan(sql, Place::Query).0, Effects::default(), "{sql}");
        }
    }
}
