//! The queue's promises. They are tested on SQLite or, under `.ci/postgres`, on PostgreSQL.

mod application;
mod credentials;
mod database;
mod encryption;
mod format;
#[cfg(unix)]
mod kill;
mod layer;
mod metrics;
mod operations;
mod order;
#[cfg(all(feature = "postgres", unix))]
mod postgres;
#[cfg(unix)]
mod processes;
mod results;
mod settings;
mod sqlite;
mod support;
mod unauthorized;
mod upgrade;
mod worker;
