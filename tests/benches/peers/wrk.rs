//! HTTP load, from `wrk`.

use rootnode_tests::{command::command, world::Machine};

pub struct Load {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub connections: usize,
}

impl Load {
    /// Requests a second, and the p99 in milliseconds. Every answer must be a success.
    pub fn run(&self, from: &Machine, seconds: u32) -> [f64; 2] {
        let mut wrk = command("wrk", ["--latency", "--timeout=60s", "-t1"]);
        wrk.args([format!("-c{}", self.connections), format!("-d{seconds}s")]);
        for (name, value) in &self.headers {
            wrk.args(["-H", &format!("{name}: {value}")]);
        }
        let report = from.run(wrk.arg(&self.url)).expect("wrk runs");
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let after = |label| {
            let line = report.lines().find_map(|line| line.trim().strip_prefix(label));
            line.expect("a line of wrk's report").trim()
        };
        let p99 = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)].iter().find_map(|(unit, ms)| {
            Some(after("99%").strip_suffix(unit)?.parse::<f64>().ok()? * ms)
        });
        [after("Requests/sec:").parse().expect("a rate"), p99.expect("a time")]
    }
}
