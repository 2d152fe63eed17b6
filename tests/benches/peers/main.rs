//! Our programs beside their peers.

#![allow(clippy::unwrap_used)]

mod proxy;

fn main() {
    let proxy::Comparison { ours, squid, squid_with_workers, workers, no_proxy } = proxy::measure();
    let with_workers = format!("Squid, {workers} workers");
    for (name, figures) in
        [("egress-proxy", ours), ("Squid", squid), (&with_workers, squid_with_workers)]
    {
        println!(
            "{name:18}{:.0} tunnels/s, {:.0} a CPU-second; {:.0} MB/s, {:.0} a CPU-second; {:.1} MB",
            figures.tunnels_a_second,
            figures.tunnels_a_cpu_second,
            figures.mb_a_second,
            figures.mb_a_cpu_second,
            figures.resident_mb
        );
    }
    println!("With no proxy, the load generator opens {no_proxy:.0} connections a second.");
}
