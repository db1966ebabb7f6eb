//! Losing the primary's node, pod or volume, the operator, and the API server.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use pgkeel_e2e::lab::{Namespace, shop};
use pgkeel_e2e::{Ledger, Status, eventually, mentions, output, require};
use serde_json::json;

use crate::{await_failover, survives};

fn reads_reach_only_standbys(ns: &Namespace, status: &Status) -> Result<()> {
    let standbys: BTreeSet<_> = status.with_role("standby").into_iter().map(|it| it.name).collect();
    let database = ns.database("shop-ro", "shop-app")?;
    eventually("shop-ro to reach the standbys alone", || {
        let reached = (0..30)
            .map(|_| database.value("SHOW cluster_name"))
            .collect::<Result<BTreeSet<_>>>()?;
        ensure!(reached == standbys, "it reaches {reached:?}");
        Ok(())
    })
}

#[test]
fn alone_the_primarys_node_is_cut_off_while_a_session_on_it_keeps_committing() -> Result<()> {
    let mut ns = Namespace::exclusive("cut")?;
    ns.deploy(&shop(json!({})))?;
    ns.stop_operator()?;
    let after = survives(&mut ns, |ns, before, ledger| {
        // A client in the primary's own pod, which the cut does not reach. It notes each commit.
        let primary = before.primary()?.name;
        let insert =
            "psql -XAtqc \"INSERT INTO ledger VALUES (-$n)\" app && echo -$n >>/tmp/acknowledged";
        let script = format!(
            "for n in $(seq 2000); do [ -e /tmp/stop ] && break; {insert}; sleep 0.1; done"
        );
        ns.exec(&primary, &format!("({script}) >/dev/null 2>&1 &"))?;
        eventually("its commits", || ns.exec(&primary, "test -s /tmp/acknowledged"))?;
        ledger.add_writer(&ns.read_write()?, Duration::from_secs(600));

        let node = ns.node_of(&primary)?;
        ns.cut(&node)?;
        await_failover(ns, before)?;
        ledger.await_writes()?;
        ns.heal(&node)?;
        let noted =
            eventually("the node", || ns.exec(&primary, "touch /tmp/stop; cat /tmp/acknowledged"))?;
        let present = ns.read_write()?.query("SELECT id FROM ledger WHERE id < 0")?;
        assert!(
            noted.lines().all(|id| present.iter().any(|it| it == id)),
            "{noted:?} are not all in {present:?}"
        );
        ns.start_operator()
    })?;
    assert_ne!(after.text("primary"), "shop-0");
    reads_reach_only_standbys(&ns, &after)
}

#[test]
fn the_primarys_pod_is_deleted_and_then_loses_its_volume() -> Result<()> {
    let mut ns = Namespace::shared("pod")?;
    ns.deploy(&shop(json!({})))?;
    let after = survives(&mut ns, |ns, before, _| {
        ns.run(&format!("delete pod {}", before.primary()?.name))?;
        await_failover(ns, before).map(drop)
    })?;
    reads_reach_only_standbys(&ns, &after)?;

    survives(&mut ns, |ns, before, _| {
        let primary = before.primary()?.name;
        ns.run(&format!("delete pvc data-{primary} --wait=false"))?;
        ns.run(&format!("delete pod {primary} --grace-period=1"))?;
        await_failover(ns, before).map(drop)
    })?;
    survives(&mut ns, |ns, _, _| {
        ns.run("delete pod -l pgkeel.io/cluster=shop --grace-period=1").map(drop)
    })
    .map(drop)
}

#[test]
fn alone_without_the_api_server_clients_see_nothing_and_a_crashed_primary_serves_again()
-> Result<()> {
    let mut ns = Namespace::exclusive("api")?;
    let before = ns.deploy(&shop(json!({})))?;
    let database = ns.read_write()?;
    let mut ledger = Ledger::patient(&database, Duration::from_secs(120))?;
    let born = database.value("SELECT pg_postmaster_start_time()")?;

    ns.cut("api")?;
    let logs = "logs -l pgkeel.io/cluster=shop -c postgres --tail=-1";
    // Through several detection periods, by the database's own clock.
    database.query("SELECT pg_sleep(10)")?;
    ledger.await_writes()?;
    assert_eq!(ledger.verify(&database)?.first_error, None);
    assert_eq!(database.value("SELECT pg_postmaster_start_time()")?, born);

    ledger = Ledger::start(&database)?;
    ns.exec("shop-0", "kill -9 $(head -1 /var/lib/pgkeel/data/pgdata/postmaster.pid)")?;
    eventually("the primary to serve again", || {
        require(database.value("SELECT pg_postmaster_start_time()")? != born)
    })?;
    ledger.await_writes()?;
    assert_eq!(database.value("SHOW cluster_name")?, before.text("primary"));
    eventually("proof of the outage", || mentions(&ns.run(logs)?, &["did not answer"]))?;
    ns.heal("api")?;
    ns.await_ready()?;
    ledger.verify(&database).map(drop)
}

#[test]
fn alone_with_two_of_three_gone_status_says_who_is_missing_and_force_works() -> Result<()> {
    let mut ns = Namespace::exclusive("quorum")?;
    let before = ns.deploy(&shop(json!({})))?;
    let database = ns.read_write()?;
    ns.stop_operator()?;
    let nodes = [ns.node_of("shop-2")?, ns.node_of("shop-0")?];
    nodes.iter().try_for_each(|node| ns.cut(node))?;

    let advice =
        ["NOT AVAILABLE", "Missing: shop-0, shop-2", "pgkeel failover --to shop-1 --force"];
    eventually("the explanation", || mentions(&output(&mut ns.pgkeel("status")?)?, &advice))?;
    assert_eq!(ns.status()?.epoch(), before.epoch());
    mentions(
        &output(&mut ns.pgkeel("failover --to shop-1 --force")?)?,
        &["will be lost", "shop-1 is the primary"],
    )?;
    let ledger = Ledger::start(&database)?;
    nodes.iter().try_for_each(|node| ns.heal(node))?;
    ns.start_operator()?;
    assert_eq!(ns.await_ready()?.0["acknowledgements"], 1);
    ledger.verify(&database).map(drop)
}
