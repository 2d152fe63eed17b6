//! Figures, and the Markdown table that shows them.

/// One figure of ours, beside those of others.
pub struct Row {
    pub work: &'static str,
    unit: &'static str,
    ours: f64,
    /// The ratio is to the first.
    others: Vec<(&'static str, f64)>,
    pub target: Option<Target>,
}

/// A bound on ours divided by the first other's, or on ours where there is no other.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Row {
    pub fn new(work: &'static str, ours: f64, unit: &'static str) -> Self {
        Self { work, unit, ours, others: Vec::new(), target: None }
    }

    pub fn beside(mut self, name: &'static str, figure: f64) -> Self {
        self.others.push((name, figure));
        self
    }

    pub fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    /// Whom the ratio is to, and the ratio.
    pub fn ratio(&self) -> Option<(&'static str, f64)> {
        self.others.first().map(|(name, figure)| (*name, self.ours / figure))
    }

    pub fn is_met(&self) -> bool {
        let figure = self.ratio().map_or(self.ours, |(_, ratio)| ratio);
        self.target.is_none_or(|target| match target {
            Target::AtMost(bound) => figure <= bound,
            Target::AtLeast(bound) => figure >= bound,
        })
    }
}

/// Three significant digits.
pub fn rounded(figure: f64) -> String {
    format!("{figure:.2e}").parse().unwrap_or(figure).to_string()
}

pub fn print(rows: &[Row]) {
    println!("| Work | RootNode | Beside | Ratio | Target |\n|---|---|---|---|---|");
    for row in rows {
        let show = |figure| format!("{}{}", rounded(figure), row.unit);
        let others: Vec<_> =
            row.others.iter().map(|(name, figure)| format!("{name} {}", show(*figure))).collect();
        let ratio = row.ratio().map(|(_, ratio)| rounded(ratio)).unwrap_or_default();
        let verdict = if row.is_met() { "met" } else { "**missed**" };
        let target = row.target.map(|target| match target {
            Target::AtMost(bound) => format!("≤ {}, {verdict}", rounded(bound)),
            Target::AtLeast(bound) => format!("≥ {}, {verdict}", rounded(bound)),
        });
        let (work, ours, target) = (row.work, show(row.ours), target.unwrap_or_default());
        println!("| {work} | {ours} | {} | {ratio} | {target} |", others.join("; "));
    }
}
