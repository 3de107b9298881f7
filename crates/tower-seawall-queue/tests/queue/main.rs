//! The queue's promises. They are tested on SQLite or, under `.ci/postgres`, on PostgreSQL.

mod credentials;
mod format;
#[cfg(unix)]
mod kill;
mod layer;
mod metrics;
#[cfg(all(feature = "postgres", unix))]
mod postgres;
#[cfg(unix)]
mod processes;
mod settings;
mod sqlite;
mod support;
mod worker;
