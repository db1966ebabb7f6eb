//! A carried session answers as one that never moved, or it is closed with 57P01.

mod statements;
mod twins;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::future::join_all;
use pgkeel_e2e::{Database, Dev, explain};

use crate::moves::{PATIENT, as_superuser, switch_over};
use statements::{Author, ORDINARY, RISKY};
use twins::{Closed, Twins};

const SCHEMA: &str = include_str!("carrying/schema.sql");
const SWITCHOVERS: usize = 4;
/// Sessions that are idle during a switchover, and that must be carried.
const QUIET: usize = ORDINARY.len().div_ceil(SWITCHOVERS);
/// Those that keep talking through it, and must be carried too.
const BUSY: usize = 8;
/// Idle ones that have done something risky.
const RECKLESS: usize = RISKY.len().div_ceil(SWITCHOVERS);

/// `PGKEEL_SEED` picks other sequences.
#[test]
fn random_sessions_answer_as_if_nothing_had_moved() -> Result<()> {
    let seed = std::env::var("PGKEEL_SEED").map_or(Ok(1), |it| it.parse())?;
    let (still, moving) = (Dev::up("--instances 1")?, Dev::up(PATIENT)?);
    [&still, &moving].iter().try_for_each(|dev| as_superuser(dev, SCHEMA).map(drop))?;
    let (direct, proxied) =
        (still.database_at(&still.status()?.primary()?.url)?, moving.database()?);
    let moving = std::sync::Arc::new(moving);
    let (mut rng, mut opened) = (fastrand::Rng::with_seed(seed), 0);
    let mut seats: Vec<Option<Twins>> = (0..QUIET + BUSY + RECKLESS).map(|_| None).collect();
    let mut faults = Vec::new();

    Database::block_on(async {
        for round in 0..SWITCHOVERS {
            for seat in seats.iter_mut().filter(|it| it.is_none()) {
                opened += 1;
                let author = Author { rng: rng.fork(), session: opened };
                *seat = Some(Twins::open(&direct, &proxied, author).await?);
            }
            let before = async |at, twins: &mut Twins| before(twins, at, round).await;
            each(&mut seats, &mut faults, before).await;

            let (dev, has_moved) = (moving.clone(), Cell::new(false));
            let switchover = async {
                let outcome = tokio::task::spawn_blocking(move || switch_over(&dev)).await;
                has_moved.set(true);
                outcome
            };
            let through = async |at, twins: &mut Twins| through(twins, at, &has_moved).await;
            tokio::join!(switchover, each(&mut seats, &mut faults, through)).0??;
        }
        Ok(())
    })?;
    ensure!(faults.is_empty(), "with seed {seed}:\n{}\n{}", faults.join("\n"), moving.log("proxy"));
    Ok(())
}

/// Runs `part` in all sessions at once. Those that are closed, or at fault, give up their seats.
async fn each(
    seats: &mut [Option<Twins>],
    faults: &mut Vec<String>,
    part: impl AsyncFn(usize, &mut Twins) -> Result<Option<Closed>>,
) {
    let one = async |(at, seat): (usize, &mut Option<Twins>)| {
        let twins = seat.as_mut()?;
        let fault = match part(at, twins).await {
            Ok(None) => return None,
            Ok(Some(Closed(why))) if twins.is_risky && why.starts_with("57P01") => None,
            Ok(Some(Closed(why))) => Some(format!("closed: {why}")),
            Err(cause) => Some(format!("{cause:#}")),
        };
        let history = seat.take()?.history();
        Some(format!("FAULT {}, after\n    {history}", fault?))
    };
    faults.extend(join_all(seats.iter_mut().enumerate().map(one)).await.into_iter().flatten());
}

/// Random steps. Whatever the seed, each statement is the last before a switchover in some session.
async fn before(twins: &mut Twins, seat: usize, round: usize) -> Result<Option<Closed>> {
    let mut steps: Vec<_> = (0..8).flat_map(|_| twins.author.passage()).collect();
    let (list, at) = match seat.checked_sub(QUIET + BUSY) {
        Some(seat) => (RISKY, round * RECKLESS + seat),
        None => (ORDINARY, round * QUIET + seat),
    };
    steps.push(twins.author.statement(list[at % list.len()]));
    let closed = twins.run(steps).await?;
    twins.is_risky |= closed.is_none() && seat >= QUIET + BUSY;
    Ok(closed)
}

async fn through(twins: &mut Twins, seat: usize, has_moved: &Cell<bool>) -> Result<Option<Closed>> {
    let (is_busy, must_close) =
        ((QUIET..QUIET + BUSY).contains(&seat), twins.holds_something().await?);
    twins.note("-- a switchover begins".into());
    while !has_moved.get() {
        let steps = if is_busy { twins.author.passage() } else { Vec::new() };
        if let Some(closed) = twins.run(steps).await? {
            return Ok(Some(closed));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    twins.note("-- it has ended".into());
    let closed = twins.probe().await?;
    ensure!(closed.is_some() || !must_close, "it was carried, with what cannot be");
    Ok(closed)
}

#[test]
fn row_security_hides_the_same_rows_after_a_switchover() -> Result<()> {
    let dev = Dev::up(PATIENT)?;
    // A superuser sees every row, so losing the role would show as plainly as losing the tenant.
    as_superuser(&dev, &format!("{SCHEMA} ALTER ROLE app SUPERUSER"))?;
    let cases = [
        ("SET ROLE reader; SET app.tenant = 'acme'", "app reader {1,2}"),
        ("SET SESSION AUTHORIZATION reader; SET app.tenant = 'zenith'", "reader reader {3}"),
        ("SET ROLE reader; COMMIT; SET app.tenant = 'acme'; ROLLBACK", "app reader {}"),
        // Only a superuser may set this one, so the order of restoring matters.
        ("SET log_statement = ddl; SET SESSION AUTHORIZATION reader", "reader reader {}"),
        ("SET ROLE reader; SET app.tenant = 'acme'; RESET ROLE", "app app {1,2,3}"),
    ];
    let seen = "SELECT concat_ws(' ', session_user, current_user, \
                ARRAY(SELECT id FROM orders ORDER BY 1))";
    let (runtime, database) = (tokio::runtime::Runtime::new()?, dev.database()?);
    let mut clients = Vec::new();
    for (sql, _) in cases {
        let client = runtime.block_on(database.connect())?;
        runtime.block_on(client.batch_execute(sql))?;
        clients.push(client);
    }
    // The second starts from what the proxy itself has restored.
    for _ in 0..2 {
        switch_over(&dev)?;
        for (client, (sql, expected)) in clients.iter().zip(cases) {
            let row = runtime.block_on(client.query_one(seen, &[]));
            let row = row.map_err(|cause| anyhow!("after {sql}: {}", explain(cause)))?;
            assert_eq!(row.get::<_, &str>(0), expected, "after {sql}");
        }
    }
    Ok(())
}
