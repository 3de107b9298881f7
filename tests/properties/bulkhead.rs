use std::{cell::RefCell, collections::BTreeMap};

use proptest::prelude::*;
use testbed::ms;
use tokio::sync::oneshot;
use tower::{Layer, Service, service_fn};
use tower_seawall::{BulkheadLayer, OnError};

use crate::{check, poll_once};

const MAX_WAIT: u64 = 100;

#[derive(Clone, Copy, Debug)]
enum Op {
    Start,
    Finish(usize),
    Drop(usize),
    Resize(usize),
    Advance(u64),
}

#[derive(Default)]
struct Model {
    limit: usize,
    running: Vec<usize>,
    /// Each waiter, and when it gives up.
    queue: Vec<(usize, u64)>,
    started: Vec<usize>,
}

impl Model {
    fn serve(&mut self) {
        while self.running.len() < self.limit && !self.queue.is_empty() {
            let (call, _) = self.queue.remove(0);
            self.running.push(call);
            self.started.push(call);
        }
    }
}

#[test]
fn bulkhead_agrees_with_the_model() {
    let op = prop_oneof![
        6 => Just(Op::Start),
        2 => (0..9_usize).prop_map(Op::Finish),
        2 => (0..9_usize).prop_map(Op::Drop),
        1 => (1..5_usize).prop_map(Op::Resize),
        2 => prop::sample::select(vec![1, 50, 99, 100]).prop_map(Op::Advance),
    ];
    check(
        (1..4_usize, 0..4_usize, prop::collection::vec(op, 0..120)),
        async |(limit, room, ops)| {
            let bulkhead = BulkheadLayer::builder(OnError::new(), limit)
                .queue(room, ms(MAX_WAIT))
                .build()
                .unwrap();
            let started = RefCell::new(Vec::new());
            let mut service =
                bulkhead.layer(service_fn(|(number, answer): (usize, oneshot::Receiver<()>)| {
                    started.borrow_mut().push(number);
                    answer
                }));
            let (mut model, mut calls, mut now) =
                (Model { limit, ..Model::default() }, BTreeMap::new(), 0);

            for (number, op) in ops.into_iter().enumerate() {
                match op {
                    Op::Start => {
                        let (answer, request) = oneshot::channel();
                        calls.insert(number, (answer, Box::pin(service.call((number, request)))));
                        model.queue.push((number, now + MAX_WAIT));
                        model.serve();
                        model.queue.truncate(room);
                    }
                    Op::Finish(pick) if !model.running.is_empty() => {
                        let (answer, mut call) = calls
                            .remove(&model.running.remove(pick % model.running.len()))
                            .unwrap();
                        answer.send(()).unwrap();
                        poll_once(&mut call).unwrap().unwrap();
                    }
                    Op::Drop(pick) if !calls.is_empty() => {
                        let dropped = *calls.keys().nth(pick % calls.len()).unwrap();
                        calls.remove(&dropped);
                        model.running.retain(|call| *call != dropped);
                        model.queue.retain(|(call, _)| *call != dropped);
                    }
                    Op::Finish(_) | Op::Drop(_) => {}
                    Op::Resize(limit) => {
                        bulkhead.resize(limit).unwrap();
                        model.limit = limit;
                    }
                    Op::Advance(millis) => {
                        tokio::time::sleep(ms(millis)).await;
                        now += millis;
                        model.queue.retain(|(_, until)| now < *until);
                    }
                }
                model.serve();
                calls.retain(|_, (_, call)| poll_once(call).is_none());

                let real = bulkhead.snapshot();
                assert_eq!((real.in_flight, real.queued), (model.running.len(), model.queue.len()));
                assert_eq!(
                    (calls.len(), &*started.borrow()),
                    (model.running.len() + model.queue.len(), &model.started)
                );
            }
        },
    );
}
