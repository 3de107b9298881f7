use std::time::Duration;

use proptest::prelude::*;
use testbed::{Script, Step, ms};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    OnError, RetryLayer,
    retry::{Backoff, Budget},
};

use crate::check;

#[derive(Clone, Copy, Debug)]
enum Op {
    /// A call through one of two layers, whose attempts fail this often before one succeeds.
    Call(usize, usize),
    Advance(u64),
}

#[test]
fn shared_budget_agrees_with_the_model() {
    let op = prop_oneof![4 => (0..2_usize, 0..5_usize).prop_map(|(layer, failures)| Op::Call(layer, failures)), 1 => (1..3000_u64).prop_map(Op::Advance)];
    check(
        (1..8_u64, 0..1500_u64, 0..3_u64, prop::collection::vec(op, 0..80)),
        async |(tokens, per_success, per_second, ops)| {
            let budget =
                Budget::builder().tokens(tokens as usize).per_success(per_success as f64 / 1000.0);
            let budget = budget.per_second(per_second as f64).build().unwrap();
            let retry = || {
                RetryLayer::builder(OnError::new())
                    .backoff(Backoff::constant(Duration::ZERO))
                    .budget(budget.clone())
            };
            let layers = [retry().build().unwrap(), retry().build().unwrap()];

            // In thousandths of a token.
            let mut balance = tokens * 1000;
            for op in ops {
                match op {
                    Op::Call(layer, failures) => {
                        let script = Script::new(
                            std::iter::repeat_n(Step::FAIL, failures).chain([Step::OK]),
                        );
                        let succeeded =
                            layers[layer].layer(script.clone()).oneshot(()).await.is_ok();
                        let retries = failures.min(2).min(balance as usize / 1000);
                        assert_eq!((script.calls(), succeeded), (1 + retries, retries == failures));
                        balance = balance - retries as u64 * 1000
                            + if succeeded { per_success } else { 0 };
                    }
                    Op::Advance(millis) => {
                        tokio::time::advance(ms(millis)).await;
                        balance += millis * per_second;
                    }
                }
                balance = balance.min(tokens * 1000);
                assert_eq!(budget.available(), balance as f64 / 1000.0);
            }
        },
    );
}
