//! Figures by contender and round, judged against targets and printed as Markdown.

use std::fmt;

/// What was measured, and its value in one round.
pub type Figure = (&'static str, f64);

/// A bound on one contender's median, or on its ratio to its rivals'.
pub struct Target {
    pub label: &'static str,
    pub measure: &'static str,
    /// Of several, the one that is hardest to beat counts.
    rivals: Vec<&'static str>,
    /// The rivals' measure, which is almost always the same one.
    rival_measure: &'static str,
    bound: Bound,
    pub headline: bool,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// A ratio that is shown, but promises nothing.
    Open,
}

impl Target {
    pub fn new(label: &'static str, measure: &'static str, bound: Bound) -> Self {
        Self { label, measure, rivals: Vec::new(), rival_measure: measure, bound, headline: false }
    }

    pub fn times(self, rivals: &[&'static str]) -> Self {
        Self { rivals: rivals.into(), ..self }
    }

    pub fn in_terms_of(self, rival_measure: &'static str) -> Self {
        Self { rival_measure, ..self }
    }

    /// Puts it in the chart.
    pub fn headline(self) -> Self {
        Self { headline: true, ..self }
    }
}

pub struct Verdict<'a> {
    pub target: &'a Target,
    pub rival: Option<&'static str>,
    pub value: f64,
}

pub struct Report {
    targets: Vec<Target>,
    /// In the order they were taken, which is the order of rows and columns.
    samples: Vec<(&'static str, Figure)>,
    notes: Vec<String>,
}

impl Report {
    pub fn new(targets: Vec<Target>) -> Self {
        Self { targets, samples: Vec::new(), notes: Vec::new() }
    }

    pub fn record(&mut self, label: &'static str, figures: &[Figure]) {
        let shown: Vec<_> =
            figures.iter().map(|(measure, value)| format!("{} {measure}", number(*value))).collect();
        eprintln!("  {label}: {}", shown.join("; "));
        self.samples.extend(figures.iter().map(|&figure| (label, figure)));
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    fn sorted(&self, label: &str, measure: &str) -> Vec<f64> {
        let matching = self.samples.iter().filter(|(who, (what, _))| *who == label && *what == measure);
        let mut values: Vec<f64> = matching.map(|(_, (_, value))| *value).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// NaN, which meets no target, where nothing was recorded.
    pub fn median(&self, label: &str, measure: &str) -> f64 {
        match self.sorted(label, measure).as_slice() {
            [] => f64::NAN,
            values => values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]),
        }
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        self.targets.iter().map(|target| {
            let rivals = target.rivals.iter().map(|&rival| (rival, self.median(rival, target.rival_measure)));
            let hardest = match target.bound {
                Bound::AtMost(_) => rivals.min_by(|a, b| a.1.total_cmp(&b.1)),
                Bound::AtLeast(_) | Bound::Open => rivals.max_by(|a, b| a.1.total_cmp(&b.1)),
            };
            let value = self.median(target.label, target.measure) / hardest.map_or(1.0, |(_, median)| median);
            Verdict { target, rival: hardest.map(|(rival, _)| rival), value }
        })
    }

    fn cell(&self, label: &str, measure: &str) -> String {
        let median = self.median(label, measure);
        match self.sorted(label, measure).as_slice() {
            [] => String::new(),
            [low, .., high] if low != high && median != 0.0 => {
                format!("{} ±{:.0}%", number(median), (high - low) / 2.0 / median.abs() * 100.0)
            }
            [low, .., high] if low != high => format!("0 ±{}", number((high - low) / 2.0)),
            _ => number(median),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let measures = distinct(self.samples.iter().map(|(_, (measure, _))| *measure));
        writeln!(f, "| | {} |\n|---|{}", measures.join(" | "), "--:|".repeat(measures.len()))?;
        for label in distinct(self.samples.iter().map(|(label, _)| *label)) {
            let cells: Vec<_> = measures.iter().map(|measure| self.cell(label, measure)).collect();
            writeln!(f, "| {label} | {} |", cells.join(" | "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "\n{note}"))?;
        if !self.targets.is_empty() {
            writeln!(f, "\n| figure | measured | target | |\n|---|--:|--:|---|")?;
        }
        self.verdicts().try_for_each(|verdict| writeln!(f, "{verdict}"))
    }
}

impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target: Target { label, measure, bound, .. }, rival, value } = self;
        let (against, unit) = rival.map_or((String::new(), ""), |rival| (format!(", against {rival}"), "×"));
        let word = |met| if met { "met" } else { "**MISSED**" };
        let (target, word) = match bound {
            Bound::AtLeast(least) => (format!("≥ {least}{unit}"), word(value >= least)),
            Bound::AtMost(most) => (format!("≤ {most}{unit}"), word(value <= most)),
            Bound::Open => (String::new(), ""),
        };
        write!(f, "| {label}: {measure}{against} | {}{unit} | {target} | {word} |", number(*value))
    }
}

/// Every target of every workload, in one table.
pub fn summary(reports: &[(&str, Report)]) -> String {
    let mut table = String::from("| workload | figure | measured | target | |\n|---|---|--:|--:|---|\n");
    for (name, report) in reports {
        let bounded = report.verdicts().filter(|verdict| !matches!(verdict.target.bound, Bound::Open));
        table.extend(bounded.map(|verdict| format!("| {name} {verdict}\n")));
    }
    table
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        if !seen.contains(&name) {
            seen.push(name);
        }
        seen
    })
}

/// About three significant digits, or all of a whole number's.
pub fn number(value: f64) -> String {
    match value.abs() {
        1000.0.. => {
            format!("{},{:03}", number((value.round() / 1000.0).trunc()), value.abs().round() % 1000.0)
        }
        size if size >= 100.0 || size.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}
