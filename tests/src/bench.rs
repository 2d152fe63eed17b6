//! What the two benchmarks share.

/// For each of `parts`, whether the command line asks for it. With no argument, all are.
pub fn chosen<const N: usize>(parts: [&str; N]) -> anyhow::Result<[bool; N]> {
    // Cargo adds `--bench`.
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let known = asked.iter().all(|part| parts.contains(&part.as_str()));
    anyhow::ensure!(known, "the parts are {}", parts.join(", "));
    Ok(parts.map(|part| asked.is_empty() || asked.iter().any(|asked| asked == part)))
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}
