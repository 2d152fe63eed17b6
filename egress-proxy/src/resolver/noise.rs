//! Refused names that are not worth reporting, because no allowlist entry would be the cure.

use rootnode_proto::allow::Name;

/// Endings of names inside a cluster, a link or a machine.
const LOCAL_ENDINGS: [&str; 5] = ["local", "svc", "localdomain", "localhost", "arpa"];

pub struct Noise {
    /// Docker hands the host's search domains on to a lab, and Kubernetes to its pods.
    search_domains: Vec<Name>,
}

impl Noise {
    pub fn from_system() -> Self {
        let system = hickory_resolver::system_conf::read_system_conf();
        let search = system.iter().flat_map(|(config, _)| config.search());
        Self { search_domains: search.filter_map(|name| name.to_ascii().parse().ok()).collect() }
    }

    pub fn covers(&self, name: &Name) -> bool {
        let Some((_, ending)) = name.as_str().rsplit_once('.') else { return true };
        // A client that tries `ghcr.io.campus.example` asks for `ghcr.io` as well.
        let searched = |domain| self.search_domains.iter().any(|search| search.as_str() == domain);
        LOCAL_ENDINGS.contains(&ending) || name.domains().skip(2).any(searched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_expansions_and_local_names_are_noise_and_real_hosts_are_not() {
        let noise = Noise { search_domains: vec!["campus.example".parse().unwrap()] };
        for name in ["k8s-lab", "pypi.org.svc.cluster.local", "pypi.org.campus.example"] {
            assert!(noise.covers(&name.parse().unwrap()), "{name}");
        }
        for name in ["pypi.org", "git.campus.example", "local.example"] {
            assert!(!noise.covers(&name.parse().unwrap()), "{name}");
        }
    }
}
