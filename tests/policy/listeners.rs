//! A policy's listeners run under no lock, and a reload changes them for every key.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    mpsc,
};

use testbed::{Script, Step, ms, secs};
use tower_seawall::{Policy, breaker::Trip, event::Event, policy::PolicyLayer};

use crate::{call, itself};

fn trips_at_once() -> Policy {
    Policy::new("crm").breaker(|breaker| breaker.trip(Trip::consecutive(1)).cooldown(secs(1)))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn meddle() -> usize {
    let (handle, heard) = (Arc::new(OnceLock::<PolicyLayer>::new()), Arc::new(AtomicUsize::new(0)));
    let (own, count, is_inside) = (handle.clone(), heard.clone(), AtomicBool::new(false));
    let policy = trips_at_once().keys(1, secs(1)).breaker(|breaker| {
        breaker.on_change(move |_| {
            let layer = own.get().unwrap();
            count.fetch_add(layer.snapshot().len(), SeqCst);
            layer.only("crm").unwrap();
            if !is_inside.swap(true, SeqCst) {
                drop(call(
                    &layer.clone().key_by(itself),
                    &Script::new([Step::OK]),
                    "own".to_owned(),
                ));
                layer.reload(trips_at_once().keys(1, secs(1))).unwrap();
                is_inside.store(false, SeqCst);
            }
        })
    });
    let layer = handle.get_or_init(|| policy.on_error().unwrap()).clone().key_by(itself);
    // Each time, a cooldown has ended unseen: first before a new key, and then before a reload.
    for key in ["a", "b"] {
        call(&layer, &Script::new([Step::FAIL]), key.to_owned()).await.unwrap_err();
        tokio::time::advance(secs(5)).await;
    }
    layer.reload(trips_at_once().no_breaker()).unwrap();
    heard.load(SeqCst)
}

#[test]
fn listener_may_use_its_policy_during_a_reload_or_when_a_key_appears() {
    let (done, wait) = mpsc::channel();
    std::thread::spawn(move || done.send(meddle()));
    assert!(wait.recv_timeout(secs(60)).expect("it is deadlocked") >= 3);
}

#[tokio::test(start_paused = true)]
async fn reload_gives_every_pattern_and_key_the_same_listeners() {
    let heard = Arc::new([0; 2].map(AtomicUsize::new));
    let policy = |which: Option<usize>| {
        let policy = trips_at_once().bulkhead(|bulkhead| bulkhead.limit(1));
        let Some(which) = which else { return policy };
        let heard = heard.clone();
        let hear = move |_: &Event| _ = heard[which].fetch_add(1, SeqCst);
        let policy = policy.retry(|retry| retry.on_event(hear.clone()));
        policy.breaker(|breaker| breaker.on_event(hear.clone())).bulkhead(|it| it.on_event(hear))
    };
    let layer = policy(Some(0)).on_error().unwrap().key_by(itself);
    // A full bulkhead, a trip, a retry, its rejection and the end of the retries.
    let trouble = async |key: &str| {
        layer.breakers("crm").iter().for_each(|(_, breaker)| breaker.reset());
        heard.iter().for_each(|count| count.store(0, SeqCst));
        let call = || call(&layer, &Script::new([Step::FAIL.after(ms(1))]), key.to_owned());
        let _ = tokio::join!(call(), call());
        heard.each_ref().map(|count| count.load(SeqCst))
    };
    assert_eq!(trouble("old").await, [5, 0]);
    for (given, new_key) in [(Some(1), "new"), (None, "newer")] {
        layer.reload(policy(given)).unwrap();
        assert_eq!([trouble("old").await, trouble(new_key).await], [[0, 5]; 2]);
    }
}
