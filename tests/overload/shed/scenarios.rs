//! A server that can answer 500 calls a second.

use std::convert::Infallible;

use futures_util::{FutureExt, future::join_all};
use http::{Request, Response};
use rand::RngExt;
use testbed::ms;
use tokio::{sync::Semaphore, time::sleep};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{
    ShedLayer,
    event::Event,
    shed::{Priority, Signal},
};

use super::world::{Call, Work, World, compute, exponential, random};

const CAPACITY: f64 = 500.0;
const WORKS: [Work; 3] = [Work::Cpu(0.002), Work::Pool(0.02), Work::WaitThenCpu(0.005, 0.002)];

/// `times` the capacity for 10 s, and then 0.7 times for 4 s. One call in 20 is critical.
fn overload(times: f64, work: &Work) -> World {
    let (mut world, random) = (World::new(), &mut random(1));
    for (times, during) in [(times, 0.0..10.0), (0.7, 10.0..14.0)] {
        world.offer(random, times * CAPACITY, during, |random, at| Call {
            priority: if random.random_bool(0.05) { Priority::Critical } else { Priority::Normal },
            ..Call::new(at, work.clone())
        });
    }
    world
}

#[test]
fn overloaded_server_answers_at_its_capacity_and_stops_shedding_within_two_seconds() {
    for work in &WORKS {
        for times in [1.5, 3.0, 4.0] {
            let report = overload(times, work).run();
            let (all, settled) = (report.during(0.0..10.0), report.during(4.0..10.0));
            let used = all.answered() / (10.0 * CAPACITY);
            let critical =
                settled.only(|call| call.priority == Priority::Critical).share_answered();
            let case = format!(
                "{work:?} at {times}: {used}, {critical}, {}, {:?}",
                settled.p99(),
                report.events
            );
            assert!(used > 0.9 && critical > 0.99 && settled.p99() < 0.2, "{case}");
            let (stopped, last) = report.events.last().unwrap();
            assert!(matches!(last, Event::SheddingStopped(_)) && *stopped < 12.1, "{case}");
            assert_eq!(report.during(12.0..14.0).share_answered(), 1.0, "{case}");
        }
    }
}

#[test]
fn event_names_the_signal() {
    for (work, signal) in WORKS.iter().zip([Signal::Scheduler, Signal::Queue]) {
        let events: Vec<_> =
            overload(3.0, work).run().events.into_iter().map(|(_, it)| it).collect();
        assert_eq!(events, [Event::SheddingStarted(signal), Event::SheddingStopped(signal)]);
    }
}

#[test]
fn low_calls_are_shed_before_normal_ones() {
    for work in &WORKS {
        let (mut world, random) = (World::new(), &mut random(2));
        for (times, priority) in [(0.6, Priority::Normal), (2.0, Priority::Low)] {
            let call = |_: &mut _, at| Call { priority, ..Call::new(at, work.clone()) };
            world.offer(random, times * CAPACITY, 0.0..10.0, call);
        }
        let report = world.run().during(3.0..10.0);
        let normal = report.only(|call| call.priority == Priority::Normal).share_answered();
        let used = report.answered() / (7.0 * CAPACITY);
        assert!(normal > 0.99 && used > 0.85, "{work:?}: {normal}, {used}");
    }
}

#[test]
fn tenant_at_ten_times_its_share_leaves_the_others_their_calls() {
    for work in &WORKS {
        for tenants in [2, 5, 10] {
            let (mut world, random) = (World::new(), &mut random(3));
            let share = CAPACITY / tenants as f64;
            for tenant in 0..tenants {
                let call = |_: &mut _, at| Call { tenant, ..Call::new(at, work.clone()) };
                world.offer(random, 0.9 * share, 0.0..15.0, call);
                if tenant == 0 {
                    world.offer(random, 9.1 * share, 3.0..15.0, call);
                }
            }
            let report = world.run();
            let others = report.only(|call| call.tenant > 0).during(3.0..15.0).share_answered();
            let used = report.during(3.0..15.0).answered() / (12.0 * CAPACITY);
            assert!(others > 0.99 && used > 0.9, "{work:?}, {tenants}: {others}, {used}");
        }
    }
}

#[test]
fn routes_that_do_not_wait_for_the_pool_lose_nothing() {
    let (mut world, random) = (World { patience: 60.0, ..World::new() }, &mut random(4));
    world.offer(random, 3.0 * CAPACITY, 5.0..15.0, |_, at| Call::new(at, Work::Pool(0.02)));
    world.offer(random, 1000.0, 0.0..15.0, |_, at| Call::new(at, Work::Wait(0.002)).to("/cached"));
    world.offer(random, 200.0, 0.0..15.0, |random, at| {
        Call::new(at, Work::Wait(exponential(random, 5.0).min(30.0))).to("/poll")
    });
    let report = world.run();
    assert_eq!(report.only(|call| call.path != "/orders").share_answered(), 1.0);
    let orders = report.only(|call| call.path == "/orders").during(8.0..15.0);
    assert!(orders.answered() > 0.9 * 7.0 * CAPACITY && orders.p99() < 0.2, "{}", orders.p99());
}

#[test]
fn long_polls_on_the_overloaded_route_do_not_lock_it() {
    let (mut world, random) = (World { patience: 60.0, ..World::new() }, &mut random(5));
    world.offer(random, 0.5 * CAPACITY, 0.0..5.0, |_, at| Call::new(at, Work::Pool(0.02)));
    world.offer(random, 100.0, 0.0..5.0, |_, at| Call::new(at, Work::Wait(30.0)));
    world.offer(random, 3.0 * CAPACITY, 5.0..15.0, |_, at| Call::new(at, Work::Pool(0.02)));
    let report = world.run().during(9.0..15.0);
    assert!(report.answered() > 0.9 * 6.0 * CAPACITY && report.p99() < 0.2, "{}", report.p99());
}

#[test]
fn pool_that_slows_down_is_kept_busy_and_followed_back() {
    let (mut world, random) = (World::new(), &mut random(6));
    let work = |at| Work::Pool(if (5.0..20.0).contains(&at) { 0.1 } else { 0.02 });
    world.offer(random, 0.7 * CAPACITY, 0.0..25.0, |_, at| Call::new(at, work(at)));
    let report = world.run();
    let slow = report.during(10.0..20.0);
    assert!(
        slow.answered() > 0.9 * 10.0 * 100.0 && slow.p99() < 0.4,
        "{} {}",
        slow.answered(),
        slow.p99()
    );
    assert_eq!(report.during(22.0..25.0).share_answered(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn callers_who_wait_for_each_answer_are_never_shed() {
    static POOL: Semaphore = Semaphore::const_new(10);
    for (callers, is_cpu) in [(64, true), (1000, true), (64, false), (1000, false)] {
        let service = ShedLayer::http().layer(service_fn(move |_| async move {
            if is_cpu {
                compute(0.002);
            } else {
                let _connection = POOL.acquire().await;
                sleep(ms(20)).await;
            }
            Ok::<_, Infallible>(Response::new(String::new()))
        }));
        let caller = |_| {
            let service = service.clone();
            tokio::spawn(async move {
                for _ in 0..5000 / callers {
                    service.clone().oneshot(Request::new(())).await.unwrap();
                    tokio::task::yield_now().await;
                }
            })
        };
        join_all((0..callers).map(caller)).await.into_iter().for_each(Result::unwrap);
    }
}

#[tokio::test(start_paused = true)]
async fn call_to_an_idle_server_reaches_the_handler_at_once() {
    let handler = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    let mut service = ShedLayer::http().layer(handler);
    for _ in 0..500 {
        service.call(Request::new(())).now_or_never().unwrap().unwrap();
        tokio::time::advance(ms(700)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_stay_open_are_not_overload() {
    let layer = ShedLayer::http();
    let service = layer.layer(service_fn(async |_| {
        let events = futures_util::stream::pending::<std::io::Result<String>>();
        Ok::<_, Infallible>(Response::new(axum::body::Body::from_stream(events)))
    }));
    let mut streams = Vec::new();
    for opened in 0..5000 {
        streams.push(service.clone().oneshot(Request::new(())).await.unwrap());
        // The oldest end ever later, as calls in a growing queue would.
        if opened % 3 == 0 {
            streams.remove(0);
            sleep(ms(2)).await;
        }
    }
    assert!(!layer.is_shedding());
}
