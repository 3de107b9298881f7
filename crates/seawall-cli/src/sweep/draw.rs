//! Drawing a case, as the text of a scenario file.

use rand::{Rng, RngExt, SeedableRng};

use super::Family;
use crate::{Scenario, model::Random};

const HEALTHY_BEFORE_MS: u32 = 20_000;
const HEALTHY_AFTER_MS: u32 = 40_000;

/// What sets a family's case apart: some words, and keys for three of the file's tables.
#[derive(Default)]
struct Keys {
    about: String,
    requests: String,
    dependency: String,
    fault: String,
}

impl Family {
    /// Case `number` of the sweep with this `seed`. It depends on nothing else.
    pub fn draw(self, seed: u64, number: u32) -> Scenario {
        let stream = (self as u64) << 32 | u64::from(number);
        let random = &mut Random::seed_from_u64(Random::seed_from_u64(seed).next_u64() ^ stream);
        let is_overload = matches!(self, Self::OverloadQueue | Self::OverloadShed);
        let rate = log_uniform(random, if is_overload { 100.0 } else { 5.0 }, 1000.0);
        let clients = log_uniform(random, 1.0, 30.0).round();
        let latency = log_uniform(random, 5.0, 100.0).round();
        let length = random.random_range(10_000..=90_000);
        let Keys { about, requests, dependency, fault } = self.draw_fault(random, rate);

        let (from, until) = (HEALTHY_BEFORE_MS, HEALTHY_BEFORE_MS + length);
        let (duration, seconds) = (until + HEALTHY_AFTER_MS, f64::from(length) / 1e3);
        let (rate_each, run_seed) = (rate / clients, random.next_u32());
        let text = format!(
            r#"about = "{rate:.0} calls/s, clients: {clients}, latency {latency} ms. For {seconds:.0} s, {about}."
seed = {run_seed}
duration = "{duration}ms"

[clients]
count = {clients}
rate = {rate_each:.4}
arrivals = "random"

[requests]
routes = 4
{requests}
[dependency]
latency = "{latency}ms"
spread = 0.4
{dependency}
[[faults]]
{fault}
from = "{from}ms"
until = "{until}ms"

[no_protection]
timeout = "1s"

[policy]
timeout.attempt = "1s"
"#
        );
        let name = format!("{} {number}", self.name());
        Scenario::parse(&name, &text).expect("a drawn case is valid")
    }

    fn draw_fault(self, random: &mut Random, rate: f64) -> Keys {
        let error = |status: u16| format!("kind = \"error\"\nstatus = {status}");
        let hang = || "kind = \"hang\"".to_owned();
        let keys = |about, fault| Keys { about, fault, ..Keys::default() };
        match self {
            Self::Outage => {
                let status = random.random_range(502..=503);
                keys(format!("all get {status}"), error(status))
            }
            Self::Hang => keys("all hang".to_owned(), hang()),
            Self::Brownout => {
                let (share, percent) = share(random, 0.1, 0.7);
                keys(format!("{percent} get 503"), format!("{}\nshare = {share}", error(503)))
            }
            Self::BrownoutWrites => {
                let (share, percent) = share(random, 0.3, 0.8);
                let fault = format!("{}\nshare = {share}", error(503));
                let keys = keys(format!("{percent} of POSTs get 503"), fault);
                Keys { requests: "writes = 1\n".to_owned(), ..keys }
            }
            Self::SomeHang => {
                let (share, percent) = share(random, 0.05, 0.5);
                keys(format!("{percent} hang"), format!("{}\nshare = {share}", hang()))
            }
            Self::Slower => {
                let by = random.random_range(100..=600);
                keys(format!("all take {by} ms more"), format!("kind = \"slow\"\nby = \"{by}ms\""))
            }
            Self::SlowTail => {
                let median = random.random_range(500..=900);
                let fault = format!("kind = \"slow\"\nmedian = \"{median}ms\"");
                keys(format!("the median is {median} ms"), fault)
            }
            Self::OverloadQueue | Self::OverloadShed => {
                let sheds = self == Self::OverloadShed;
                let before = random.random_range(1.25..=2.5);
                let during = random.random_range(if sheds { 0.4 } else { 0.3 }..=0.9);
                let mut about = format!("capacity is {during:.2} of the rate, from {before:.2}");
                let mut capacity = format!("rate = {:.2}", rate * before);
                if sheds {
                    let wait = random.random_range(100..=500);
                    about += &format!(", shedding after {wait} ms");
                    capacity += &format!(", shed_after = \"{wait}ms\"");
                }
                let fault = format!("kind = \"capacity\"\nfactor = {:.4}", during / before);
                Keys { dependency: format!("capacity = {{ {capacity} }}\n"), ..keys(about, fault) }
            }
            Self::BadRoute | Self::BadRecord => {
                let what = if self == Self::BadRoute { "route" } else { "record" };
                let (share, percent) = share(random, 0.3, 0.9);
                let (gives, fault) = match random.random_range(0..3) {
                    0 => ("gives 500", error(500)),
                    1 => ("gives 503", error(503)),
                    _ => ("hangs", hang()),
                };
                let about = format!("a {what} with {percent} of the calls {gives}");
                let keys = keys(about, format!("{fault}\nonly = \"hot_{what}\""));
                Keys { requests: format!("hot_{what} = {share}\n"), ..keys }
            }
            Self::Blips => {
                let lasts = random.random_range(100..=1000);
                let every = random.random_range(4000..=10_000);
                let fault = format!("{}\nlasts = \"{lasts}ms\"\nevery = \"{every}ms\"", error(503));
                keys(format!("all get 503 for {lasts} ms in every {every} ms"), fault)
            }
        }
    }
}

fn log_uniform(random: &mut Random, least: f64, most: f64) -> f64 {
    random.random_range(least.ln()..=most.ln()).exp()
}

/// A fraction, as the file gives it and in percent.
fn share(random: &mut Random, least: f64, most: f64) -> (String, String) {
    let share = random.random_range(least..=most);
    (format!("{share:.3}"), format!("{:.1}%", share * 100.0))
}
