//! Faults that seeds once found, each as the few steps that matter.

use std::time::Duration;

use pgkeel_election::{Document, Durability, Id, Record, Step, Wanted, request_restart};

use crate::faults::Scenario;
use crate::instance::Instance;
use crate::server::Server;
use crate::world::{TICK, World};
use crate::{Violation, heal};

const LIMIT: Duration = Duration::from_secs(60);

/// From three empty instances. Then the cluster must heal.
fn survives_founding(steps: impl Fn(&mut World) -> Result<(), Violation>) {
    for seed in 0..20 {
        let mut world = World::new(fastrand::Rng::with_seed(seed), &three(), None, false);
        assert_eq!(steps(&mut world).and_then(|()| heal(&mut world, &three())), Ok(true));
    }
}

/// The same from full strength, with `db-0` as the primary.
fn survives(steps: impl Fn(&mut World) -> Result<(), Violation>) {
    survives_founding(|world| heal(world, &three()).and_then(|_| steps(world)));
}

fn three() -> Scenario {
    Scenario::quiet(3, Durability::Required)
}

fn let_pass(world: &mut World, seconds: u64) -> Result<(), Violation> {
    world.run_until(Duration::from_secs(seconds), |_| false).map(drop)
}

#[test]
fn a_primary_that_has_drained_restarts_though_the_request_has_been_replaced() {
    survives(|world| {
        let restart = |world: &mut World, name, id| {
            let record = world.store.current().record().unwrap();
            world.store.replace(request_restart(record, name, Id(id)).into());
        };
        let drains = |world: &World| {
            let step = world.instances[0].agent.as_ref().and_then(|it| it.step.as_ref());
            matches!(step, Some((Step::Drain, _)))
        };
        restart(world, "db-0", 1);
        assert!(world.run_until(LIMIT, drains)?);
        restart(world, "db-1", 2);
        Ok(())
    });
}

#[test]
fn the_one_member_left_makes_no_database_when_it_and_the_record_have_lost_everything() {
    survives(|world| {
        let lost = &mut world.instances[0];
        lost.kill();
        (lost.server, lost.until.down) = (Server::default(), Duration::MAX);
        world.ask_for(Wanted { members: ["db-0".into()].into(), ..Wanted::clone(&world.wanted) });
        world.expect_a_write("after the failover")?;

        world.store.replace(Document::default());
        world.instances[1..].iter_mut().for_each(|it| it.until.store_cut = Duration::MAX);
        world.instances[0].wanted = world.wanted.clone();
        world.instances[0].until.down = world.now;
        let_pass(world, 5)
    });
}

#[test]
fn a_first_commit_outlives_the_founders_disk_and_a_record_from_before_it() {
    // Either no standby hears that the cluster serves, or one does and is then out of reach.
    for first_deaf in [1, 2] {
        survives_founding(|world| {
            let has_primary =
                |it: &World| it.store.current().record().and_then(Record::primary).is_some();
            assert!(world.run_until(LIMIT, has_primary)?);
            world.instances[0].until.agent_paused = Duration::MAX;
            assert!(world.run_until(LIMIT, |it| it.members().all(|it| it.server.is_whole()))?);
            let before = world.store.current().clone();

            world.instances[first_deaf..]
                .iter_mut()
                .for_each(|it| it.until.store_cut = Duration::MAX);
            world.instances[0].until.agent_paused = world.now;
            let_pass(world, 3)?;
            world.instances[0].kill();
            world.instances[0].server = Server::default();
            world.instances[1].until.store_cut = Duration::MAX;
            world.instances[2].until.store_cut = world.now;
            world.store.replace(before);
            let_pass(world, 10)
        });
    }
}

#[test]
fn a_primary_restarts_without_a_record_that_was_rebuilt_from_before_its_witnesses() {
    survives(|world| {
        let record = world.store.current().record().unwrap().clone();
        let reports = Default::default();
        let rebuilt = Record { serial: record.serial + 1, witnessed: false, reports, ..record };
        world.store.replace(rebuilt.into());
        let_pass(world, 3)?;
        world.instances.iter_mut().for_each(|it| it.until.store_cut = Duration::MAX);
        world.instances[0].kill();
        world.expect_a_write("after a crash without the record")
    });
}

#[test]
fn standbys_that_blink_while_the_primarys_agent_is_away_do_not_lower_w() {
    survives(|world| {
        let durability = Durability::Preferred;
        world.ask_for(Wanted { durability, ..Wanted::clone(&world.wanted) });
        heal(world, &three())?;
        let version = |world: &World| world.store.current().record().unwrap().quorum_version;
        let before = version(world);

        world.cut_until[0].fill(world.now + TICK * 4);
        world.instances[0].until.agent_paused = world.now + TICK * 2;
        world.instances[0].agent.as_mut().unwrap().clock += LIMIT;
        let_pass(world, 5)?;
        assert_eq!(version(world), before);

        world.instances[1..].iter_mut().for_each(Instance::kill);
        world.instances[1..].iter_mut().for_each(|it| it.until.down = Duration::MAX);
        world.expect_a_write("with the standbys gone for good")
    });
}
