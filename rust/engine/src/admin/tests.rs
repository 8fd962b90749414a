use std::sync::Arc;
use std::time::Duration;

use keypulse_event::{Event, Field};
use keypulse_route::EngineConfig;
use keypulse_spool::{Block, Entry, Slot, Slots, Spool, WriteBatch};
use tokio::runtime::Runtime;

use super::backlog::export_backlog;
use super::client::{execute_request, is_served};
use super::drain::drain_slot;
use super::protocol::{DeadLetterFilter, Outcome, Reply, Request};
use super::slot_view::SlotView;
use crate::route::Route;
use crate::slot_runtime::create_spool_options;
use crate::testing::{MockServer, create_engine_config, create_route_config, wait_until};
use crate::topology::Topology;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

fn open_slot(config: &EngineConfig) -> (Slot, SlotView) {
    let slot = Slots::create(config.spool.directory.clone()).unwrap().acquire("node").unwrap();
    let routes = Route::build_all(&config.routes, &[]);
    let spool = Arc::new(Spool::open(&slot, &create_spool_options(&config.spool, &routes)).unwrap());
    let topology = Arc::new(Topology::new(spool.clone(), &routes));
    (slot, SlotView { spool, topology })
}

fn create_snapshot() -> Vec<u8> {
    Event::default().with(Field::UserId, "user").to_snapshot()
}

fn publish_events(spool: &Spool, route: &str, count: usize) {
    let mut batch = WriteBatch::default();
    spool.begin_batch(&mut batch);
    for _ in 0..count {
        batch.add(&create_snapshot(), [spool.route(route).unwrap().id]);
    }
    spool.publish(&mut batch);
}

fn execute_for_outcome(slot: &std::path::Path, config: &EngineConfig, request: &Request) -> Outcome {
    let mut outcome = None;
    let mut handle_reply = |reply| {
        if let Reply::Done(done) = reply {
            outcome = Some(done);
        }
        Ok(())
    };
    execute_request(slot, config, request, Runtime::new().unwrap().handle(), &mut handle_reply).unwrap();
    outcome.unwrap()
}

#[test]
fn export_includes_events_that_are_spilled_while_it_runs() {
    let directory = tempfile::tempdir().unwrap();
    let route = create_route_config("default", &MockServer::pipelined(0), "topic");
    let (_slot, view) = open_slot(&create_engine_config(directory.path(), vec![route]));
    publish_events(&view.spool, "default", 10);
    let store = view.spool.route("default").unwrap();
    let spill_queue = store.create_spill_queue(String::new()).unwrap();
    let spill_before = |position| {
        let mut reader = store.queue.reader();
        let mut block = Block::default();
        while let Some(entry) = reader.next_before(position).unwrap() {
            block.push(entry);
        }
        spill_queue.append(&block).unwrap();
        store.queue.advance(position);
        view.spool.compact(Duration::ZERO).unwrap();
        view.spool.sync().unwrap();
    };
    spill_before(4);
    let mut spill_meanwhile = |_| {
        spill_before(10);
        Ok(())
    };
    assert_eq!(export_backlog(&view, "default", 10, &mut spill_meanwhile).unwrap().events, 10);
}

#[test]
fn retry_of_all_dead_letters_goes_on_past_a_removed_route() {
    let directory = tempfile::tempdir().unwrap();
    let server = MockServer::pipelined(0);
    let routes = ["removed", "configured"].map(|name| create_route_config(name, &server, "topic"));
    let mut config = create_engine_config(directory.path(), routes.into());
    let (slot, view) = open_slot(&config);
    for store in view.spool.routes() {
        store
            .dead_letters
            .append([Entry { position: 0, in_doubt: false, event: &create_snapshot() }])
            .unwrap();
    }
    view.spool.sync().unwrap();
    let path = slot.path.clone();
    drop((slot, view));

    config.routes.remove(0);
    let request =
        Request::RetryDeadLetters { filter: DeadLetterFilter::default(), idle_timeout: IDLE_TIMEOUT };
    let outcome = execute_for_outcome(&path, &config, &request);
    assert_eq!(outcome.events, 1);
    assert_eq!(outcome.error.unwrap(), "route \"removed\" is not in the configuration");
    assert_eq!(
        execute_for_outcome(&path, &config, &Request::ListDeadLetters(DeadLetterFilter::default())).events,
        1
    );
}

#[test]
fn skip_during_drain_reports_the_discarded_events() {
    let directory = tempfile::tempdir().unwrap();
    let server = MockServer::pipelined(0);
    server.faults.lock().is_down = true;
    let config =
        create_engine_config(directory.path(), vec![create_route_config("default", &server, "topic")]);
    let (slot, view) = open_slot(&config);
    publish_events(&view.spool, "default", 25);
    let path = slot.path.clone();
    drop((slot, view));

    std::thread::scope(|scope| {
        scope.spawn(|| {
            drain_slot(&path, &config, IDLE_TIMEOUT, Runtime::new().unwrap().handle(), &mut |_| Ok(()))
                .unwrap();
        });
        wait_until(|| is_served(&path));
        let outcome =
            execute_for_outcome(&path, &config, &Request::Skip { route: "default".into(), before: 25 });
        assert_eq!((outcome.events, outcome.error), (25, None));
    });
}
