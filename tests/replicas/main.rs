//! Balancing over replicas.

mod choice;
mod clients;
mod discover;
mod dns;
mod fleet;
mod policy;
mod restarts;
mod retries;
mod tiers;
mod tls;
