//! Coverage by round, as a self-contained SVG.

const LEFT: f64 = 70.0;
const TOP: f64 = 96.0;
const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 268.0;
/// Each line differs in its dashes too, for those who cannot tell the colours apart.
const STYLES: [(&str, &str); 3] = [("#0072b2", "none"), ("#d55e00", "9 4"), ("#009e73", "2 4")];
/// The most single runs drawn faintly behind each mean.
const FAINT_RUNS: usize = 20;

pub(super) struct Curve {
    pub(super) name: &'static str,
    /// For each run, the share informed at the start and after each round, until it is 1.
    pub(super) runs: Vec<Vec<f64>>,
}

impl Curve {
    pub(super) fn rounds(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().map(|shares| shares.len() - 1)
    }

    pub(super) fn mean_rounds(&self) -> f64 {
        self.rounds().sum::<usize>() as f64 / self.runs.len() as f64
    }

    fn mean_shares(&self) -> Vec<f64> {
        let mean = |round| {
            let shares = self.runs.iter().map(|shares| shares.get(round).unwrap_or(&1.0));
            shares.sum::<f64>() / self.runs.len() as f64
        };
        (0..=self.rounds().max().unwrap_or(0)).map(mean).collect()
    }
}

/// `subtitle` and the names are the program's own text, and hold no markup.
pub(super) fn coverage(subtitle: &str, curves: &[Curve]) -> String {
    let longest = curves.iter().flat_map(Curve::rounds).max().unwrap_or(1);
    let step = longest.div_ceil(12);
    let rounds = longest.next_multiple_of(step);
    let x = |round: usize| LEFT + WIDTH * round as f64 / rounds as f64;
    let y = |share: f64| TOP + HEIGHT * (1.0 - share);
    let (right, bottom) = (x(rounds), y(0.0));
    let text = |x: f64, y: f64, anchor: &str, text: &str| {
        format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
    };

    let mut parts = vec![
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="420" viewBox="0 0 720 420"
 role="img" font-family="sans-serif" font-size="13" fill="#24292f">
<title>Share of nodes informed, by round</title>
<rect width="720" height="420" fill="#fff"/>
<text x="24" y="34" font-size="18" font-weight="bold">Share of nodes informed, by round</text>"##
            .to_owned(),
        text(24.0, 56.0, "start", &format!("{subtitle}; faint lines are single runs")),
        text(LEFT + WIDTH / 2.0, bottom + 42.0, "middle", "round"),
    ];
    for percent in (0..=100).step_by(25) {
        let level = y(f64::from(percent) / 100.0);
        parts.push(format!(r##"<path d="M{LEFT} {level}H{right}" stroke="#d8dee4"/>"##));
        parts.push(text(LEFT - 8.0, level + 4.0, "end", &format!("{percent}%")));
    }
    for round in (0..=rounds).step_by(step) {
        parts.push(text(x(round), bottom + 20.0, "middle", &round.to_string()));
    }
    for (row, (curve, (colour, dashes))) in (0..).zip(curves.iter().zip(STYLES)) {
        let line = |shares: &Vec<f64>, style: &str| {
            let point = |(round, share): (_, &f64)| format!("{:.1},{:.1} ", x(round), y(*share));
            let points = String::from_iter(shares.iter().enumerate().map(point));
            format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" {style}/>"#)
        };
        let bold = format!(r#"stroke-width="3" stroke-dasharray="{dashes}""#);
        parts.extend(curve.runs.iter().take(FAINT_RUNS).map(|run| line(run, r#"opacity=".13""#)));
        parts.push(line(&curve.mean_shares(), &bold));
        // The curves hide how long the last few nodes take.
        let done = LEFT + WIDTH * curve.mean_rounds() / rounds as f64;
        let dot = format!(r#"<circle cx="{done:.1}" cy="{TOP}" r="5" fill="{colour}"/>"#);
        parts.extend([dot, text(done, TOP - 11.0, "middle", curve.name)]);

        let (left, level) = (right - 230.0, bottom - 55.0 + 20.0 * f64::from(row));
        let label = format!("{}: all in {:.1} rounds", curve.name, curve.mean_rounds());
        parts.push(format!(r#"<path d="M{left} {level}h32" stroke="{colour}" {bold}/>"#));
        parts.push(text(left + 40.0, level + 4.0, "start", &label));
    }
    parts.join("\n") + "\n</svg>\n"
}
