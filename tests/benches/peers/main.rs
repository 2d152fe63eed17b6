//! RootNode beside its peers, in the sealed world, with the Docker settings that we ship.
//!
//! Arguments name the parts to run. A run of all parts also draws docs/performance.svg.

mod bare;
mod chart;
mod gateway;
mod hub;
mod labs;
mod proxy;
mod report;
mod times;
mod wrk;

use report::Row;

type Part = fn() -> Vec<Row>;

/// The full host is last, since the kernel takes a while to clear it away.
const PARTS: [(&str, Part); 6] = [
    ("single", labs::one_at_a_time),
    ("burst", labs::fifty_at_once),
    ("gateway", gateway::compare),
    ("proxy", proxy::compare),
    ("hundred", labs::with_a_hundred),
    ("full", labs::on_a_full_host),
];

fn main() -> anyhow::Result<()> {
    let chosen = rootnode_tests::bench::chosen(PARTS.map(|(name, _)| name))?;
    let mut rows = Vec::new();
    for ((name, part), _) in PARTS.into_iter().zip(chosen).filter(|(_, chosen)| *chosen) {
        eprintln!("Running {name}");
        rows.extend(part());
    }
    report::print(&rows);
    if !chosen.contains(&false) {
        let place = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg");
        std::fs::write(place, chart::draw(&rows))?;
    }
    Ok(())
}
