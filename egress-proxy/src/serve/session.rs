//! One connection of one lab, and the steps that all its protocols take to get out.

use std::sync::Arc;

use tokio::{net::TcpStream, time::timeout};

use crate::{
    labs::{Lab, Seat},
    policy::{Policy, Reason, Refusal, Target},
    proxy::Proxy,
    relay::Activity,
    upstream::Route,
};

pub struct Session {
    pub proxy: Arc<Proxy>,
    pub activity: Arc<Activity>,
    seat: Seat,
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, seat: Seat) -> Self {
        Self { proxy, activity: Arc::new(Activity::new()), seat }
    }

    pub fn lab(&self) -> &Lab {
        &self.seat.lab
    }

    pub fn is_over_cap(&self) -> bool {
        self.seat.spare
    }

    pub fn report(&self, refusal: &Refusal) {
        self.proxy.refusals.record(&self.lab().id, refusal);
    }

    /// Decides `target` by the allowlist as it stands now, and hands its route to `connect`.
    pub async fn reach<'a, T, F>(
        &'a self,
        target: &Target,
        connect: impl FnOnce(Route<'a>) -> F,
    ) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Reason>>,
    {
        if self.is_over_cap() {
            return Err(target.refused(Reason::TooManyConnections));
        }
        let (proxy, lab) = (&*self.proxy, self.lab());
        let reaching = async {
            let policy = Policy { file: &proxy.allowlist.get(), template: &lab.allow };
            connect(proxy.upstream.route(target, policy, lab, proxy.labs.pool()).await?).await
        };
        let outcome = timeout(proxy.limits.connect_timeout, reaching).await;
        outcome.unwrap_or(Err(Reason::Unreachable)).map_err(|reason| target.refused(reason))
    }

    pub async fn open_tunnel(&self, target: &Target) -> Result<TcpStream, Refusal> {
        self.reach(target, |route| async move { route.tunnel(target).await }).await
    }
}

/// What the port that a connection came to speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Proxy,
    Http,
    Tls,
    Dns,
}
