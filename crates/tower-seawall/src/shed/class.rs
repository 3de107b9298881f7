//! What shedding needs to know of a request.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use super::tenants;
use crate::protocol::{Family, Inspect};

/// How many routes are told apart. Those that hash alike are judged as one.
pub(super) const ROUTES: usize = 256;

/// Which calls are shed first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "lowercase"))]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Priority {
    /// Shed before any other.
    Low,
    /// Shed once refusing the low ones is not enough.
    #[default]
    Normal,
    /// Never shed.
    Critical,
}

/// A call's priority, and the buckets of its route and its key.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub(crate) struct Class {
    pub(crate) priority: Priority,
    pub(super) route: u8,
    pub(super) tenant: u16,
}

impl Class {
    #[inline]
    pub(crate) fn of<P: Inspect<Req>, Req>(
        request: &Req,
        protocol: &P,
        priority: Option<Priority>,
        key: Option<&str>,
    ) -> Self {
        let (method, path) = protocol.route(request).unwrap_or_default();
        let is_grpc = P::FAMILY == Family::Grpc;
        let is_health_check = is_grpc && path.starts_with("/grpc.health.v1.Health/");
        let route = match protocol.destination(request).route {
            // tonic's pattern is the whole service's.
            _ if is_grpc => bucket([path]),
            Some(pattern) => bucket([method, pattern]),
            // A segment with a digit is most likely an id or a version.
            None => {
                let is_word = |segment: &&str| !segment.bytes().any(|byte| byte.is_ascii_digit());
                bucket(path.split('/').skip(1).filter(is_word).take(2).chain([method]))
            }
        };
        let standard = if is_health_check { Priority::Critical } else { Priority::Normal };
        Self { priority: priority.unwrap_or(standard), route, tenant: key.map_or(0, tenant) }
    }

    /// How many times the usual allowance this call gets, given its key's `room`, which is from 1
    /// to 3. Every low call gets less than any normal one.
    pub(super) fn scale(self, room: f64) -> f64 {
        match self.priority {
            Priority::Low => 0.3 + 0.1 * room,
            Priority::Normal => room,
            Priority::Critical => f64::INFINITY,
        }
    }
}

/// The same in every process, so that a server behaves alike on each start.
#[inline]
fn bucket<'a>(parts: impl IntoIterator<Item = &'a str>) -> u8 {
    let hasher = foldhash::quality::FixedState::default();
    parts.into_iter().fold(0, |hash: u64, part| hasher.hash_one((hash, part))) as u8
}

/// Seeded at random, so that a caller cannot pick a key that shares another's count.
fn tenant(key: &str) -> u16 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    (HASHER.hash_one(key) % tenants::BUCKETS as u64) as u16
}
