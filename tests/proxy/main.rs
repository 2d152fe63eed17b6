//! Drives the real `egress-proxy` as an unprivileged user, each test in a network namespace of its
//! own that has no link to the machine's. Needs root, `ip`, `unshare` and `squid`.

// The lint's exemption for tests does not reach the code that they share.
#![allow(clippy::unwrap_used)]

mod beside_squid;
mod control;
mod forwarding;
mod isolation;
mod parent;
mod resolver;
mod start_up;
mod tricks;
mod tunnels;
