//! nftables: whether it works, whether our table is whole, and what else on the host fights it.

use std::{collections::BTreeSet, fs, path::Path};

use rootnode_doctor::{Check, quote};
use rootnode_proto::LabId;

use super::{
    chains::Table,
    look::{AS_ROOT, RESTART_AGENT, with_deadline},
};
use crate::{
    docker::Docker,
    firewall::{TABLE, fixed_chains, nft::Listing},
    program::{IPTABLES_LEGACY, NFT},
    subnet::Pool,
};

pub async fn checks(docker: &Docker, pool: Pool) -> Vec<Check> {
    // A lab that comes or goes meanwhile rightly has no chain, so it must run before and after.
    let before = running(docker).await;
    let listing = match with_deadline(Listing::read()).await {
        Ok(listing) => listing,
        Err(error) => {
            let detail = format!("{error:#}");
            let fix = match &detail {
                denied if denied.contains("not permitted") => AS_ROOT,
                absent if absent.starts_with("running nft") => "apt-get install -y nftables",
                _ => "modprobe nf_tables",
            };
            return vec![Check::fail("nft", detail, fix)];
        }
    };
    let after = if before.is_empty() { BTreeSet::new() } else { running(docker).await };
    let mut checks = vec![Check::pass("nft", "it runs, and may read the firewall")];
    checks.push(own_table(listing.text(), &(&before & &after), pool));
    checks.extend(with_deadline(obstacles()).await.ok().map(other_firewalls));
    checks.extend(flush_on_reload());
    checks
}

async fn running(docker: &Docker) -> BTreeSet<LabId> {
    let labs = with_deadline(docker.inventory()).await.unwrap_or_default();
    labs.into_iter().filter(|(_, lab)| lab.running).map(|(id, _)| id).collect()
}

fn own_table(listing: &str, running: &BTreeSet<LabId>, pool: Pool) -> Check {
    const ID: &str = "firewall-table";
    if listing.is_empty() {
        let detail = match running.len() {
            0 => format!("inet {TABLE} does not exist; the agent makes it when it starts"),
            labs => format!("inet {TABLE} does not exist, and {labs} lab(s) run unfiltered"),
        };
        return Check::flaw(!running.is_empty(), ID, detail, RESTART_AGENT);
    }
    if listing.contains("flags dormant") {
        return Check::fail(ID, format!("inet {TABLE} is switched off"), RESTART_AGENT);
    }
    let Table(chains) = Table::from_nft(listing);
    let wanted =
        fixed_chains(pool.0).into_iter().chain(running.iter().map(|id| (id.chain_name(), 1)));
    let mut damaged =
        wanted.filter(|(name, rules)| chains.get(name).is_none_or(|c| c.rules.len() < *rules));
    match damaged.next() {
        Some((name, _)) => Check::fail(ID, format!("chain {name} lacks rules"), RESTART_AGENT),
        None => Check::pass(ID, format!("inet {TABLE} has its chains")),
    }
}

/// A chain of someone else's that stops labs' packets, and the command that lets them through.
struct Obstacle {
    name: String,
    fix: String,
}

async fn obstacles() -> anyhow::Result<Vec<Obstacle>> {
    let mut found = Vec::new();
    for line in NFT.run(&["list", "tables"], &[]).await?.lines() {
        let (family, name) = match line.split(' ').collect::<Vec<_>>()[..] {
            ["table", "inet", TABLE] => continue,
            ["table", family @ ("ip" | "inet"), name] => (family, name),
            _ => continue,
        };
        let table = Table::from_nft(&NFT.run(&["list", "table", family, name], &[]).await?);
        found.extend(table.blocking().map(|(chain, hook)| Obstacle {
            name: format!("{family} {name} {chain}"),
            fix: match (family, name, chain) {
                ("ip", "filter", "INPUT" | "OUTPUT") => iptables_fix("iptables-nft", &table, hook),
                ("inet", "firewalld", _) => format!(
                    "firewall-cmd --permanent --zone=trusted --add-interface={}+ && firewall-cmd --reload",
                    LabId::BRIDGE_PREFIX
                ),
                _ => {
                    let (side, bridges) = (&hook[..1], LabId::BRIDGE_PREFIX);
                    let rule = format!("{family} {name} {chain} {side}ifname \"{bridges}*\" accept");
                    format!("nft insert rule {}", quote(rule))
                }
            },
        }));
    }
    // Asking iptables-legacy about a table that is not in use would create it.
    if fs::read_to_string("/proc/net/ip_tables_names").is_ok_and(|names| names.contains("filter")) {
        let table = Table::from_iptables(&IPTABLES_LEGACY.run(&["-w", "-S"], &[]).await?);
        found.extend(table.blocking().map(|(chain, hook)| Obstacle {
            name: format!("iptables-legacy {chain}"),
            fix: iptables_fix("iptables-legacy", &table, hook),
        }));
    }
    Ok(found)
}

fn iptables_fix(program: &str, table: &Table, hook: &str) -> String {
    let bridges = LabId::BRIDGE_PREFIX;
    if table.0.contains_key("ufw-user-input") {
        format!("ufw allow {} on {bridges}+", hook.trim_end_matches("put"))
    } else {
        format!("{program} -I {} -{} {bridges}+ -j ACCEPT", hook.to_uppercase(), &hook[..1])
    }
}

fn other_firewalls(obstacles: Vec<Obstacle>) -> Check {
    const ID: &str = "other-firewalls";
    if obstacles.is_empty() {
        return Check::pass(ID, "no other chain drops labs' packets by default");
    }
    let (names, fixes): (Vec<_>, Vec<_>) = obstacles.into_iter().map(|o| (o.name, o.fix)).unzip();
    Check::fail(
        ID,
        format!("labs are cut off from this host and its proxy by: {}", names.join(", ")),
        format!(
            "# The table inet {TABLE} still decides what labs may reach. Save the rule for the next boot.\n{}",
            fixes.join("\n")
        ),
    )
}

/// Debian's nftables service empties every table whenever it is started, reloaded or stopped.
fn flush_on_reload() -> Option<Check> {
    const ID: &str = "ruleset-flush";
    let rules = fs::read_to_string("/etc/nftables.conf").ok()?;
    let enabled = ["sysinit", "multi-user"].iter().any(|target| {
        Path::new(&format!("/etc/systemd/system/{target}.target.wants/nftables.service"))
            .is_symlink()
    });
    if !enabled || !rules.lines().any(|line| line.trim_start().starts_with("flush ruleset")) {
        return Some(Check::pass(ID, "no enabled nftables service flushes the ruleset on reload"));
    }
    Some(Check::warn(
        ID,
        "the nftables service flushes our table too, which frees labs until the agent repairs it",
        "# Have each table in that file flush itself instead.\n\
         sed -i 's/^[[:space:]]*flush ruleset/# &/' /etc/nftables.conf\n\
         mkdir -p /etc/systemd/system/nftables.service.d\n\
         printf '[Service]\\nExecStop=\\n' >/etc/systemd/system/nftables.service.d/rootnode.conf\n\
         systemctl daemon-reload",
    ))
}
