//! A process that stores and sends is killed again and again.

use std::collections::HashSet;

use testbed::{eventually, ms};
use tokio::time::sleep;
use tower_seawall_queue::Queue;

use crate::{
    processes::{CONCURRENCY, Child, Dependency, submit, work},
    support::{Site, client},
};

const KILLS: usize = 20;

#[tokio::test]
async fn every_deferred_request_is_delivered_through_twenty_kills() {
    if let Some([name, file, url]) = Child::orders() {
        let (queue, client) = (Queue::sqlite(name, file).await.unwrap(), client());
        let _worker = work(&queue, "child");
        loop {
            Child::report(submit(&queue, &client, &url).await.unwrap());
        }
    }

    let (site, dependency) = (Site::new(), Dependency::start().await);
    let mut deferred = HashSet::new();
    for kill in 0..KILLS {
        let child = Child::spawn([&site.name, site.file().to_str().unwrap(), &dependency.url]);
        // Some kills fall while the file is being created or opened, and the rest during the work.
        if kill % 5 == 0 {
            sleep(ms(rand::random_range(0..50))).await;
        } else {
            eventually(|| child.has_reported()).await;
            sleep(ms(rand::random_range(0..300))).await;
        }
        deferred.extend(child.kill().await);
    }

    let queue = site.sqlite().await;
    assert!(work(&queue, "last").drain(&queue).await.is_empty());
    assert!(dependency.delivered_by("child") > 0, "no kill met a worker at work");
    assert!(dependency.duplicates_of(&deferred) <= KILLS * CONCURRENCY);
}
