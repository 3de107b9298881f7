//! The families of faults, and what a policy should achieve in each.

use serde::Serialize;

/// What a policy should achieve over a family's cases.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Target {
    /// The most avoidable loss, in percent, on average.
    pub(crate) mean: f64,
    /// The same, in the worst case.
    pub(crate) worst: f64,
    /// The most attempts a call during the fault, on average.
    pub(crate) load: Option<f64>,
}

macro_rules! families {
    ($(#[doc = $about:literal] $family:ident = $name:literal, $mean:literal, $worst:literal, $load:expr;)*) => {
        /// A kind of fault, from which a sweep draws cases.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum Family {
            $(#[doc = $about] $family,)*
        }

        impl Family {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$family),*];

            /// Its name in a table and on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$family => $name,)*
                }
            }

            pub(crate) fn target(self) -> Target {
                match self {
                    $(Self::$family => Target { mean: $mean, worst: $worst, load: $load },)*
                }
            }
        }
    };
}

families! {
    /// Every attempt gets a 502 or 503.
    Outage = "outage", 4.0, 18.0, Some(0.25);
    /// No attempt is answered.
    Hang = "hang", 4.0, 18.0, Some(0.3);
    /// 10% to 70% of attempts get a 503.
    Brownout = "brownout", 1.0, 8.0, None;
    /// The calls are POSTs, and 30% to 80% get a 503.
    BrownoutWrites = "brownout-writes", 1.0, 8.0, None;
    /// 5% to 50% of attempts are not answered.
    SomeHang = "some-hang", 0.5, 5.0, None;
    /// Every attempt takes 100 to 600 ms more.
    Slower = "slower", 0.0, 0.0, None;
    /// The median latency becomes 500 to 900 ms.
    SlowTail = "slow-tail", 3.0, 20.0, None;
    /// Capacity falls below the offered rate, and attempts queue.
    OverloadQueue = "overload-queue", 10.0, 50.0, None;
    /// The same, and an attempt that has queued too long gets a 503.
    OverloadShed = "overload-shed", 10.0, 25.0, None;
    /// One route, with 30% to 90% of the calls, gives a 500, a 503 or nothing.
    BadRoute = "bad-route", 2.0, 15.0, None;
    /// The same, for one URL.
    BadRecord = "bad-record", 2.0, 15.0, None;
    /// Every attempt fails for 0.1 to 1 s, every 4 to 10 s.
    Blips = "blips", -5.0, 0.0, None;
}
