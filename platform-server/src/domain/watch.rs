//! Whether a host's students could be seen at work. That takes the host, a server that hears it, and
//! a gateway where there is one. Time in which they could not is an outage, and is never idleness.

use std::time::Duration;

use chrono::{DateTime, Utc};

type Time = DateTime<Utc>;

/// More than two missed heartbeats.
pub const OUTAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Watch {
    pub now: Time,
    pub host_up_at: Option<Time>,
    /// A running server has compared the host's listing with this very database. The times alone may
    /// have come back with a restore.
    pub compared: bool,
    /// `None` where no gateway is in use.
    pub gateway_up_at: Option<Time>,
    /// When both were last up.
    pub watched_at: Option<Time>,
}

/// What follows from hearing a host.
#[derive(Debug, PartialEq)]
pub struct Hearing {
    pub watched_at: Time,
    /// An outage that began then has just ended.
    pub outage_since: Option<Time>,
}

impl Watch {
    fn is_recent(&self, time: Time) -> bool {
        time + OUTAGE >= self.now
    }

    pub fn host_is_up(&self) -> bool {
        self.compared && self.host_up_at.is_some_and(|at| self.is_recent(at))
    }

    pub fn gateway_down_since(&self) -> Option<Time> {
        self.gateway_up_at.filter(|at| !self.is_recent(*at))
    }

    /// The time up to which idleness is certain. `None` while an outage is under way or has not been
    /// credited.
    pub fn watched_until(&self) -> Option<Time> {
        let watched = self.host_is_up() && self.watched_at.is_some_and(|at| self.is_recent(at));
        watched.then(|| self.gateway_up_at.map_or(self.now, |at| at.min(self.now)))
    }

    pub fn hear(&self, docker_answers: bool) -> Hearing {
        let known = [self.host_up_at, self.watched_at, self.gateway_down_since()];
        let since = known.into_iter().flatten().min().unwrap_or(self.now);
        if docker_answers && self.gateway_down_since().is_none() {
            Hearing {
                watched_at: self.now,
                outage_since: Some(since).filter(|at| !self.is_recent(*at)),
            }
        } else {
            Hearing { watched_at: since, outage_since: None }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> Time {
        Time::UNIX_EPOCH + Duration::from_secs(second)
    }

    #[test]
    fn outages_of_the_host_and_the_gateway_that_overlap_are_credited_once_and_whole() {
        let start = Some(at(0));
        let mut watch = Watch {
            now: at(0),
            compared: true,
            host_up_at: start,
            gateway_up_at: start,
            watched_at: start,
        };
        let mut credited = Vec::new();
        for second in 1..100 {
            watch.now = at(second);
            if !(31..70).contains(&second) {
                watch.gateway_up_at = Some(watch.now);
            }
            if !(11..50).contains(&second) {
                let hearing = watch.hear(true);
                (watch.host_up_at, watch.watched_at) = (Some(watch.now), Some(hearing.watched_at));
                credited.extend(hearing.outage_since.map(|since| (since, watch.now)));
            }
            assert_eq!(watch.watched_until().is_some(), !(16..70).contains(&second), "{second}");
        }
        assert_eq!(credited, [(at(10), at(70))]);
    }
}
