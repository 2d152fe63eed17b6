//! The only way out of a lab: an allowlisting proxy and resolver.
//!
//! A connection is admitted by [`labs`], parsed in [`serve`], decided by [`policy`], connected by
//! [`upstream`] and carried by [`relay`]. [`resolver`] points allowed names at the proxy, and
//! [`control`] is the agent's side.

mod control;
mod labs;
mod options;
mod policy;
mod proxy;
mod refusals;
mod relay;
mod resolver;
mod serve;
mod upstream;

use std::{process::ExitCode, sync::Arc};

use nix::sys::resource::{Resource, getrlimit};
use rootnode_service::LiveFile;

use crate::{
    labs::Labs, options::Options, proxy::Proxy, refusals::Refusals, relay::Pipes, resolver::Noise,
    serve::Listeners, upstream::Upstream,
};

fn main() -> ExitCode {
    // It shares the host with its clients. A thread on every core only competes with them.
    rootnode_service::run_on(|cores| cores.div_ceil(2), run(rootnode_service::command_line()))
}

async fn run(options: Options) -> anyhow::Result<()> {
    let (open_files, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let parent = options.parent_proxy.as_deref().filter(|url| !url.is_empty());
    let proxy = Arc::new(Proxy {
        allowlist: LiveFile::open(options.allowlist, |text| Ok(text.parse()?))?,
        labs: Labs::new(options.limits.max_connections.get(), open_files),
        limits: options.limits,
        noise: Noise::from_system(),
        pipes: Pipes::default(),
        refusals: Refusals::default(),
        upstream: Upstream::new(&options.dns, parent.map(str::parse).transpose()?)?,
    });
    // The control socket comes last, so that its presence says that the proxy is ready.
    let listeners = Listeners::bind(options.listen)?;
    let gateways = resolver::Gateways::reserve(options.listen)?;
    let socket = control::bind(&options.control_socket)?;
    tracing::info!("listening on {}; no lab is served until the agent lists it", options.listen);
    rootnode_service::ready();
    tokio::select! {
        outcome = listeners.serve(proxy.clone()) => outcome,
        outcome = control::serve(socket, proxy, gateways) => outcome,
    }
}

/// The same cases on every run, so that a failure can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 512,
        ..Default::default()
    }
}
