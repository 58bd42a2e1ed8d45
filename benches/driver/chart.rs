//! The headline ratios as a bar chart, in an SVG that reads on a light page and a dark one.

use crate::report::{Report, number};

const WIDTH: f64 = 760.0;
const LABELS: f64 = 290.0;
const LONGEST_BAR: f64 = 400.0;
const TOP: f64 = 44.0;
const ROW: f64 = 28.0;

const STYLE: &str = "text { font: 14px system-ui, sans-serif; fill: #1f2328 } .page { fill: #fff } \
    .ahead { fill: #2f81c7 } .behind { fill: #d1782a } line { stroke: #6e7781; stroke-dasharray: 4 3 } \
    @media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } }";

pub fn draw(reports: &[(&str, Report)]) -> String {
    let mut bars = Vec::new();
    for (name, report) in reports {
        let headlines = report.verdicts().filter(|verdict| verdict.target.headline);
        bars.extend(
            headlines
                .filter_map(|verdict| Some((format!("{name}, against {}", verdict.rival?), verdict.value))),
        );
    }
    let scale = LONGEST_BAR / bars.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let bottom = TOP + ROW * bars.len() as f64;
    let (height, parity) = (bottom + 30.0, LABELS + scale);

    let mut svg = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">"#),
        format!(r#"<style>{STYLE}</style><rect class="page" width="100%" height="100%"/>"#),
        r#"<text x="12" y="26" style="font-weight: 600">Levee's throughput, as a multiple of each rival's</text>"#.into(),
    ];
    for (row, (label, ratio)) in bars.iter().enumerate() {
        let (top, length) = (TOP + ROW * row as f64, ratio * scale);
        let (baseline, class) = (top + 15.0, if *ratio >= 1.0 { "ahead" } else { "behind" });
        let after_bar = (LABELS + length).max(parity) + 8.0;
        svg.extend([
            format!(r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>"#, LABELS - 10.0),
            format!(r#"<rect class="{class}" x="{LABELS}" y="{top}" width="{length:.1}" height="20"/>"#),
            format!(r#"<text x="{after_bar:.1}" y="{baseline}">{}×</text>"#, number(*ratio)),
        ]);
    }
    svg.extend([
        format!(r#"<line x1="{parity:.1}" x2="{parity:.1}" y1="{}" y2="{bottom}"/>"#, TOP - 6.0),
        format!(r#"<text x="{parity:.1}" y="{}" text-anchor="middle">1×</text>"#, bottom + 16.0),
        "</svg>\n".into(),
    ]);
    svg.join("\n")
}
