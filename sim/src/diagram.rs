//! Draws a trace as a space-time diagram. Events are spaced evenly, in the order of their times.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use ordercast_protocol::Time;

use crate::trace::{Flight, Note};
use crate::{Mark, Trace};

const MARGIN: usize = 130;
const TOP: usize = 100;
const LANE: usize = 84;
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#8a6d00", "#56a0d3"];
const GREY: &str = "#8b949e";

/// What shares a node and a time: first what arrives, then the notes in turn, then what leaves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Point {
    Arrival(usize),
    Note(usize),
    Departure,
}

struct Diagram<'a> {
    trace: &'a Trace,
    xs: BTreeMap<(Time, usize, Point), usize>,
    /// The application's messages, in the order they were sent, which picks their colours.
    messages: Vec<&'a str>,
    width: usize,
    svg: String,
}

impl Trace {
    /// A self-contained SVG, with one lane for each of `names`, in the order the nodes were added.
    pub fn to_svg(&self, title: &str, names: &[impl AsRef<str>]) -> String {
        let mut diagram = Diagram::new(self);
        diagram.draw(title, names).expect("writing to a string cannot fail");
        diagram.svg
    }
}

impl<'a> Diagram<'a> {
    fn new(trace: &'a Trace) -> Self {
        let mut xs = BTreeMap::new();
        for (index, flight) in trace.flights.iter().enumerate() {
            xs.insert((flight.sent, flight.from, Point::Departure), 0);
            xs.extend(flight.arrived.map(|at| ((at, flight.to, Point::Arrival(index)), 0)));
        }
        xs.extend(
            trace
                .notes
                .iter()
                .enumerate()
                .map(|(i, note)| ((note.at, note.node, Point::Note(i)), 0)),
        );
        let longest = trace.notes.iter().map(|note| note.label.chars().count()).max().unwrap_or(0);
        let (step, mut x, mut last) = ((longest * 7 + 8).clamp(28, 120), MARGIN - 20, None);
        for (&(at, node, point), place) in &mut xs {
            let follows_cause = last.replace((at, node)) == Some((at, node));
            x += match point {
                Point::Departure if follows_cause => 0,
                Point::Note(_) => step,
                _ => 34,
            };
            *place = x;
        }
        let sends = trace.notes.iter().filter(|note| note.mark == Mark::Send);
        let messages = sends.map(|note| &note.label[..]).collect();
        Self { trace, xs, messages, width: (x + 70).max(760), svg: String::new() }
    }

    fn draw(&mut self, title: &str, names: &[impl AsRef<str>]) -> fmt::Result {
        let (width, height) = (self.width, TOP + LANE * names.len().max(1));
        writeln!(
            self.svg,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="28" font-size="16" font-weight="bold">{}</text>
<text x="16" y="48" fill="#57606a">○ sent &#8195;◇ seen early &#8195;● delivered &#8195;▬ held back &#8195;⇢ order or vote &#8195;✕ lost &#8195;▮ view</text>"##,
            Text(title)
        )?;
        for (node, name) in names.iter().enumerate() {
            let (y, end) = (lane(node), width - 16);
            writeln!(
                self.svg,
                r##"<path d="M{MARGIN} {y}H{end}" stroke="#d0d7de" stroke-width="2"/>"##
            )?;
            writeln!(
                self.svg,
                r#"<text x="16" y="{}" font-size="14">{}</text>"#,
                y + 5,
                Text(name.as_ref())
            )?;
        }
        let trace = self.trace;
        trace.notes.iter().enumerate().try_for_each(|(index, note)| self.hold_back(index, note))?;
        trace
            .flights
            .iter()
            .enumerate()
            .try_for_each(|(index, flight)| self.flight(index, flight))?;
        trace.notes.iter().enumerate().try_for_each(|(index, note)| self.note(index, note))?;
        writeln!(self.svg, "</svg>")
    }

    fn flight(&mut self, index: usize, flight: &Flight) -> fmt::Result {
        let colour = self.colour(&flight.label);
        let from = (
            self.xs[&(flight.sent, flight.from, Point::Departure)] as f64,
            lane(flight.from) as f64,
        );
        let (tip, y) = (
            flight.arrived.map(|at| self.xs[&(at, flight.to, Point::Arrival(index))]),
            lane(flight.to) as f64,
        );
        let (x, y) = tip.map_or((from.0 + 22.0, from.1 + (y - from.1) * 0.35), |x| (x as f64, y));
        let dashes = if colour == GREY { r#" stroke-dasharray="4 3""# } else { "" };
        let line = format!(
            r#"d="M{} {}L{x:.0} {y:.0}" stroke="{colour}" stroke-width="1.5"{dashes}"#,
            from.0, from.1
        );
        writeln!(self.svg, "<path {line}><title>{}</title></path>", Text(&flight.label))?;
        let turn = (y - from.1).atan2(x - from.0).to_degrees();
        let shape = if tip.is_some() { "M0 0L-9 3.5V-3.5Z" } else { "M-4 -4L4 4M-4 4L4 -4" };
        let place = format!(
            "translate({x:.0} {y:.0}) rotate({:.0})",
            if tip.is_some() { turn } else { 0.0 }
        );
        writeln!(
            self.svg,
            r#"<path d="{shape}" transform="{place}" fill="{colour}" stroke="{colour}"/>"#
        )
    }

    /// A bar from the first arrival of a message to its delivery, if that came later.
    fn hold_back(&mut self, index: usize, note: &Note) -> fmt::Result {
        let carries = |flight: &Flight| {
            flight.to == note.node && flight.label.split(' ').any(|it| it == note.label)
        };
        let flights = self.trace.flights.iter().enumerate().filter(|(_, flight)| carries(flight));
        let first = flights.filter_map(|(index, flight)| Some((flight.arrived?, index))).min();
        let Some((at, flight)) =
            first.filter(|(at, _)| note.mark == Mark::Deliver && *at < note.at)
        else {
            return Ok(());
        };
        let start = self.xs[&(at, note.node, Point::Arrival(flight))];
        let end = self.xs[&(note.at, note.node, Point::Note(index))];
        // Neighbouring messages get opposite sides of the lane, so that both bars show.
        let side = self.messages.iter().position(|it| *it == note.label).unwrap_or(0) % 2;
        let (y, colour) = (lane(note.node) + 8 * side - 4, self.colour(&note.label));
        writeln!(
            self.svg,
            r#"<path d="M{start} {y}H{end}" stroke="{colour}" stroke-width="6" opacity="0.4"/>"#
        )
    }

    fn note(&mut self, index: usize, note: &Note) -> fmt::Result {
        let (x, y) = (self.xs[&(note.at, note.node, Point::Note(index))], lane(note.node));
        let colour = match note.mark {
            Mark::View | Mark::Crash => "#24292f",
            _ => self.colour(&note.label),
        };
        let circle = "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0";
        let (shape, fill) = match note.mark {
            Mark::Send => (circle, "#fff"),
            Mark::Deliver => (circle, colour),
            Mark::Early => ("M-6 0L0 -6L6 0L0 6Z", "#fff"),
            Mark::View => ("M-2 -9H2V9H-2Z", colour),
            Mark::Crash => ("M-7 -7L7 7M-7 7L7 -7", "none"),
        };
        let style = format!(r#"fill="{fill}" stroke="{colour}" stroke-width="2""#);
        writeln!(self.svg, r#"<path d="{shape}" transform="translate({x} {y})" {style}/>"#)?;
        let y = if note.mark == Mark::Deliver { y + 22 } else { y - 13 };
        // A white outline underneath keeps the label readable where lines cross it.
        for paint in
            [r##"stroke="#fff" stroke-width="4""##.to_owned(), format!(r#"fill="{colour}""#)]
        {
            writeln!(
                self.svg,
                r#"<text x="{x}" y="{y}" text-anchor="middle" {paint}>{}</text>"#,
                Text(&note.label)
            )?;
        }
        Ok(())
    }

    /// The colour of the first message that `label` names, or grey for control traffic.
    fn colour(&self, label: &str) -> &'static str {
        let names = |message: &&str| *message == label || label.split(' ').next() == Some(message);
        self.messages.iter().position(names).map_or(GREY, |index| COLOURS[index % COLOURS.len()])
    }
}

fn lane(node: usize) -> usize {
    TOP + LANE * node
}

/// Text that stays text inside XML.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' => write!(f, "&#{};", u32::from(c)),
            // XML has no way to write these.
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_labels_stay_text() {
        let label = "</text><script>&\0".to_owned();
        let note = Note { node: 0, at: Time::ZERO, mark: Mark::Send, label: label.clone() };
        let svg = Trace { flights: Vec::new(), notes: vec![note] }.to_svg(&label, &[&label]);
        assert!(!svg.contains("<script") && !svg.contains('\0'));
        assert_eq!(svg.matches("&#60;/text&#62;&#60;script&#62;&#38;").count(), 4);
    }
}
