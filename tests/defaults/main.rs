//! The defaults do no harm: who is blamed, what opens, who waits, and how calls return.

mod blame;
mod bounds;
mod budget;
mod client;
mod connections;
mod cooldown;
mod dependency;
mod marks;
mod paths;
mod restarts;
mod window;
