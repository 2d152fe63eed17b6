//! What the end-to-end tests, the benchmarks and `deploy/dev.sh` are made of.

pub mod api;
pub mod bench;
pub mod command;
pub mod image;
pub mod manual;
pub mod postgres;
pub mod proxy_world;
pub mod usage;
pub mod wait;
pub mod world;
