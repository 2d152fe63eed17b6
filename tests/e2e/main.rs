//! End-to-end tests of the real programs, each in a sealed world of its own.

#![allow(clippy::unwrap_used)]

mod api_keys;
mod api_tls;
mod bad_input;
mod chaos;
mod cli;
mod cohorts;
mod containment;
mod database;
mod dev_stack;
mod doctor;
mod egress;
mod fault_matrix;
mod faults;
mod firewall;
mod fleet;
mod full_disk;
mod gateway;
mod generated_client;
mod install;
mod invariants;
mod kept_work;
mod liar;
mod lifecycle;
mod limits;
mod load;
mod logs;
mod manual;
mod monitoring;
mod mtls;
mod packets;
mod pools;
mod reaper;
mod recovery;
mod registry;
mod renewal;
mod round_trip;
mod sample;
mod schemathesis;
mod upgrade;
mod ways_out;
