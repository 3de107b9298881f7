//! A maintenance switch, written outside the crate.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use testbed::{Script, Step};
use tower_seawall::{Error, ErrorKind, Gate, GateLayer, OnError, Policy, attempt::Timeline};

use crate::{call, kind};

#[derive(Clone, Default)]
struct Maintenance(Arc<AtomicBool>);

impl Gate for Maintenance {
    type Ticket = ();

    fn admit(&self, _: &str, _: &mut Timeline) -> Result<(), Error> {
        if self.0.load(Relaxed) {
            Err(Error::refused("down for maintenance", None))
        } else {
            Ok(())
        }
    }
}

#[tokio::test]
async fn own_gate_works_as_a_layer_and_in_a_policy() {
    let (switch, script) = (Maintenance::default(), Script::new([Step::OK]));
    let layer = GateLayer::new(OnError::new(), switch.clone());
    let policy = Policy::new("crm").on_error().unwrap().gate(switch.clone());
    for expected in [None, Some(ErrorKind::Refused), None] {
        switch.0.store(expected.is_some(), Relaxed);
        assert_eq!(kind(call(&layer, &script, ()).await), expected);
        assert_eq!(kind(call(&policy, &script, ()).await), expected);
    }
    assert_eq!(script.calls(), 4);
}
