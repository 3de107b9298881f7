//! The defaults on real sockets, while a server restarts or a proxy turns over its connections.

mod client;
mod nginx;
mod restarts;
mod server;
