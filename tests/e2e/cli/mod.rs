//! The `rootnode` CLI, run as an instructor runs it.

mod cohorts;
mod connection;
mod desk;
mod environments;
mod guide;
mod hosts;
