//! The simulator behind the `seawall` program. It runs tower-seawall's real layers against a
//! modelled dependency, on tokio's paused clock and with seeded randomness.
//!
//! ```
//! use seawall_cli::{Metric, Scenario, Strategy};
//!
//! let chain = Scenario::built_in("chain").unwrap();
//! let case = &chain.cases()[0];
//! assert_eq!(case.simulate(Strategy::Jitter, 1).figure(Metric::Hits), Some(243.0));
//! assert_eq!(case.simulate(Strategy::Policy, 1).figure(Metric::Hits), Some(3.0));
//! ```

mod comparison;
mod metric;
mod model;
mod report;
mod scenario;
mod strategy;
mod sweep;

pub use self::{
    comparison::{Comparison, Finding},
    metric::Metric,
    model::{Link, Outcome, Request},
    scenario::{Case, Scenario, ScenarioError},
    strategy::Strategy,
    sweep::{Family, Sweep, SweepResults},
};
