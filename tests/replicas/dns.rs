//! Replicas from a name, with a resolver of the test's own.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use testbed::{ms, secs};
use tokio::time::{Instant, sleep};
use tower_seawall::{ErrorKind, Replicas, context};

use crate::fleet::{Client, Fleet, HUNG, Mood, list, policy, with_both_stacks};

#[derive(Clone, Default)]
struct Zone(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    /// The last byte of each address, or `None` for an error.
    hosts: Option<Vec<u8>>,
    delay: Duration,
    lookups: usize,
}

impl Zone {
    fn with(hosts: Option<&[u8]>, delay: Duration) -> Self {
        let zone = Self::default();
        zone.set(hosts, delay);
        zone
    }

    fn set(&self, hosts: Option<&[u8]>, delay: Duration) {
        let mut records = self.0.lock().unwrap();
        (records.hosts, records.delay) = (hosts.map(<[u8]>::to_vec), delay);
    }

    fn lookups(&self) -> usize {
        self.0.lock().unwrap().lookups
    }

    fn replicas(&self) -> Replicas {
        let zone = self.clone();
        Replicas::dns("stock.test:8080").resolver(move |name| {
            assert_eq!(name, "stock.test");
            let mut records = zone.0.lock().unwrap();
            records.lookups += 1;
            let (hosts, delay) = (records.hosts.clone(), records.delay);
            async move {
                sleep(delay).await;
                let address = |host| IpAddr::from([127, 0, 0, host]);
                hosts.map(|hosts| hosts.into_iter().map(address).collect()).ok_or("SERVFAIL")
            }
        })
    }
}

const NEVER: Duration = secs(3600);
/// A lookup that fails, is empty, or hangs.
const BAD_LOOKUPS: [(Option<&[u8]>, Duration); 3] =
    [(None, ms(0)), (Some(&[]), ms(0)), (Some(&[9]), NEVER)];

with_both_stacks! {
    async fn only_calls_before_the_first_answer_wait_for_a_lookup(stack) {
        let zone = Zone::with(Some(&[1, 2]), ms(700));
        let (_, client) = stack.start(zone.replicas());
        let start = Instant::now();
        let (first, second) = tokio::join!(client.get(), client.get());
        assert_eq!((first.unwrap(), second.unwrap(), start.elapsed()), (200, 200, ms(710)));
        assert!((client.snapshot)().iter().all(|it| it.latency_seconds.is_none_or(|it| it < 0.02)));
        while zone.lookups() < 3 {
            let start = Instant::now();
            assert_eq!((client.get().await.unwrap(), start.elapsed()), (200, ms(10)));
        }
    }

    async fn changed_addresses_keep_add_and_free_replicas(stack) {
        let zone = Zone::with(Some(&[1, 2]), ms(0));
        let (fleet, client) = stack.start(zone.replicas());
        fleet.set("127.0.0.2", Mood::Answers(500));
        client.gets(ms(500)).await;
        fleet.set("127.0.0.2", Mood::Takes(ms(10)));
        zone.set(Some(&[3, 2, 3]), ms(0));
        assert_eq!(client.gets(secs(14)).await, 0);

        assert_eq!(client.names(), ["http://127.0.0.2:8080", "http://127.0.0.3:8080"]);
        assert_eq!((client.snapshot)()[0].failures, 1);
        assert_eq!([1, 2, 3].map(|it| fleet.clients(&format!("127.0.0.{it}"))), [(1, 0), (1, 1), (1, 1)]);
    }

    async fn new_address_gets_its_share_gradually(stack) {
        let zone = Zone::with(Some(&[1, 2, 3]), ms(0));
        let (fleet, client) = stack.start(zone.replicas());
        sleep(secs(5)).await;
        zone.set(Some(&[1, 2, 3, 4]), ms(0));
        sleep(secs(5)).await;
        let mut shares = Vec::new();
        for _ in 0..4 {
            client.gets(secs(1)).await;
            shares.push(fleet.take_hits().share("127.0.0.4"));
        }
        assert!(shares[0] > 0.0 && shares[0] < 0.12 && shares[3] > 0.19, "{shares:?}");
    }

    async fn bad_lookup_keeps_the_last_good_addresses(stack) {
        for (hosts, delay) in BAD_LOOKUPS {
            let zone = Zone::with(Some(&[1, 2]), ms(0));
            let (_, client) = stack.start(zone.replicas());
            client.get().await.unwrap();
            zone.set(hosts, delay);
            sleep(secs(60)).await;
            assert_eq!((client.gets(ms(50)).await, client.names().len()), (0, 2));
            zone.set(Some(&[3]), ms(0));
            sleep(secs(7)).await;
            assert_eq!(client.names(), ["http://127.0.0.3:8080"]);
        }
    }

    async fn bad_first_lookup_gives_a_rejection_or_the_backup(stack) {
        for (hosts, delay) in BAD_LOOKUPS {
            let zone = Zone::with(hosts, delay);
            let (_, client) = stack.start(zone.replicas());
            let (_, backed_up) = stack.start(zone.replicas().backup(list("z")));
            let start = Instant::now();
            let (error, answer) = tokio::join!(client.get(), backed_up.get());
            let error = error.unwrap_err();
            assert_eq!((error.kind(), error.retry_after()), (ErrorKind::CircuitOpen, Some(secs(1))));
            assert!(answer.unwrap() == 200 && start.elapsed() <= delay.min(secs(5)) + ms(10));
            zone.set(Some(&[1]), ms(0));
            sleep(secs(2)).await;
            assert_eq!(client.get().await.unwrap(), 200);
        }
    }

    async fn wait_for_the_first_lookup_keeps_to_the_deadline(stack) {
        let (_, client) = stack.start(Zone::with(Some(&[1]), NEVER).replicas());
        let start = Instant::now();
        let error = context::with_deadline(ms(300), client.get()).await.unwrap_err();
        assert_eq!((error.kind(), error.is_rejection(), start.elapsed()), (ErrorKind::Timeout, true, ms(300)));
    }

    async fn failed_connections_bring_a_lookup_forward_but_once_a_second_at_most(stack) {
        let zone = Zone::with(Some(&[1]), ms(0));
        let (fleet, client) = stack.start(zone.replicas().refresh(NEVER));
        fleet.set("127.0.0.1", HUNG);
        let start = Instant::now();
        client.gets(secs(2)).await;
        assert!((2..=1 + start.elapsed().as_secs() as usize).contains(&zone.lookups()));
    }

    async fn lookups_end_with_the_layer(stack) {
        let zone = Zone::with(Some(&[1]), ms(0));
        let (fleet, client) = stack.start(zone.replicas());
        client.get().await.unwrap();
        drop(client);
        sleep(secs(60)).await;
        assert_eq!((zone.lookups(), fleet.clients("127.0.0.1")), (1, (1, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn reload_keeps_the_addresses_and_makes_no_call_wait() {
    let (zone, fleet) = (Zone::with(Some(&[1]), ms(0)), Fleet::default());
    let layer = policy(zone.replicas()).http().unwrap();
    let client = Client::of(&layer, fleet.connect());
    client.get().await.unwrap();
    zone.set(None, NEVER);
    layer.reload(policy(zone.replicas())).unwrap();
    let start = Instant::now();
    assert_eq!((client.get().await.unwrap(), start.elapsed()), (200, ms(10)));
    assert_eq!(fleet.clients("127.0.0.1"), (1, 1));
}

#[test]
fn layer_that_is_built_outside_a_runtime_looks_up_at_its_first_call() {
    let layer = policy(Zone::with(Some(&[1]), ms(0)).replicas()).http().unwrap();
    let client = Client::of(&layer, Fleet::default().connect());
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(client.get()).unwrap(), 200);
}
