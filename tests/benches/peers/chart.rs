//! Draws each ratio that has a target as a bar on a logarithmic scale, in SVG.

use crate::report::{Row, Target, rounded};

const WIDTH: f64 = 900.0;
const TOP: f64 = 64.0;
const ROW: f64 = 34.0;
/// Where a bar starts: at a tie.
const TIE: f64 = 440.0;
const DECADE: f64 = 170.0;

fn x(factor: f64) -> f64 {
    (TIE + DECADE * factor.log10()).round()
}

pub fn draw(rows: &[Row]) -> String {
    let bars: Vec<_> =
        rows.iter().filter_map(|row| Some((row, row.ratio()?, row.target?))).collect();
    let bottom = TOP + ROW * bars.len() as f64;
    let mut svg = vec![format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">How many times better RootNode does than what it is measured beside</text>
<text x="16" y="46" fill="#666">Logarithmic scale. The black mark is the target, and an orange bar misses it.</text>"##,
        bottom + 32.0
    )];
    for factor in [0.5, 1.0, 2.0, 10.0, 100.0] {
        let (x, label) = (x(factor), bottom + 18.0);
        svg.push(format!(
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#ddd"/><text x="{x}" y="{label}" text-anchor="middle" fill="#666">{factor}×</text>"##
        ));
    }
    for (number, (row, (other, ratio), target)) in (0..).zip(bars) {
        let (factor, target) = match target {
            Target::AtMost(bound) => (ratio.recip(), x(bound.recip())),
            Target::AtLeast(bound) => (ratio, x(bound)),
        };
        let (left, right) = (x(factor).min(TIE), x(factor).max(TIE));
        let colour = if row.is_met() { "#3b7dbd" } else { "#e08a2e" };
        svg.push(format!(
            r##"<g transform="translate(0 {})"><text x="16" y="15">{}</text><text x="16" y="28" font-size="11" fill="#666">beside {other}</text><path d="M{left} 17H{right}" stroke="{colour}" stroke-width="18"/><path d="M{target} 4V30" stroke="#000" stroke-width="2"/><text x="{}" y="22">{}×</text></g>"##,
            TOP + ROW * f64::from(number),
            row.work,
            right.max(target) + 8.0,
            rounded(factor),
        ));
    }
    svg.join("\n") + "\n</svg>\n"
}
