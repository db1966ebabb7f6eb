//! Faults that seeds once found, each as the few steps that matter.

use std::time::Duration;

use pgkeel_election::{Document, Durability, Id, Step, Wanted, request_restart};

use crate::faults::Scenario;
use crate::server::Server;
use crate::world::World;
use crate::{Violation, heal};

const LIMIT: Duration = Duration::from_secs(60);

/// From three instances at full strength, with `db-0` as the primary. Then it must heal.
fn survives(steps: impl Fn(&mut World) -> Result<(), Violation>) {
    let scenario = Scenario::quiet(3, Durability::Required);
    for seed in 0..20 {
        let mut world = World::new(fastrand::Rng::with_seed(seed), &scenario, None, false);
        assert_eq!(heal(&mut world, &scenario), Ok(true));
        assert_eq!(steps(&mut world).and_then(|()| heal(&mut world, &scenario)), Ok(true));
    }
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
        world.run_until(Duration::from_secs(5), |_| false).map(drop)
    });
}
