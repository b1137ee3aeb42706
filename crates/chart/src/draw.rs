//! The layout of a chart, from top to bottom.

use crate::axis::{Axis, tick_label, value_label};
use crate::{Bars, Group, text};

/// Okabe and Ito's colours, which stay distinct under the common kinds of colour
/// blindness, with grey for their black.
const PALETTE: [&str; 8] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#666666"];

const WIDTH: f64 = 840.0;
const MARGIN: f64 = 16.0;
const GAP: f64 = 8.0;
/// The height of a line of text, and the distance from one bar to the next.
const LINE: f64 = 16.0;
const BAR: f64 = 13.0;
/// A generous width for a column of text.
const COLUMN: f64 = 7.5;
/// Room for the value at the end of the longest bar.
const VALUE_WIDTH: f64 = 64.0;
const LABEL_COLUMNS: u32 = 36;
const TITLE_COLUMNS: u32 = 84;

const PLAIN: &str = "";
const TITLE: &str = r#" font-size="15" font-weight="bold""#;
const CENTRED: &str = r#" text-anchor="middle""#;
const RIGHT: &str = r#" text-anchor="end""#;

pub(crate) fn document(charts: &[Bars]) -> String {
    let mut canvas = Canvas { elements: Vec::new(), y: MARGIN };
    for bars in charts {
        canvas.title(&bars.title);
        canvas.legend(&bars.series);
        canvas.plot(bars);
        canvas.y += MARGIN;
    }

    let titles: Vec<_> = charts.iter().map(|bars| text::visible(&bars.title)).collect();
    let height = canvas.y;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="12" fill="#222222">
<title>{}</title>
<rect width="100%" height="100%" fill="#ffffff"/>
{}
</svg>
"##,
        text::escape(&titles.join("; ")),
        canvas.elements.join("\n"),
    )
}

/// Where values lie on the page.
struct Scale {
    axis: Axis,
    left: f64,
    width: f64,
}

impl Scale {
    fn x(&self, value: f64) -> f64 {
        self.left + self.axis.fraction(value) * self.width
    }
}

struct Canvas {
    elements: Vec<String>,
    /// The top of what is still blank.
    y: f64,
}

impl Canvas {
    fn title(&mut self, title: &str) {
        for line in text::wrap(title, TITLE_COLUMNS) {
            self.text(MARGIN, self.y, TITLE, &line);
            self.y += LINE + GAP / 2.0;
        }
    }

    fn legend(&mut self, names: &[String]) {
        let (mut x, mut top) = (MARGIN, self.y);
        for (series, name) in names.iter().enumerate() {
            let lines = text::wrap(name, TITLE_COLUMNS);
            let width = BAR + GAP / 2.0 + width_of(&lines);
            if x + width > WIDTH - MARGIN {
                (x, top) = (MARGIN, self.y);
            }
            self.bar(x, top, BAR, series);
            self.y = self.y.max(self.lines(x + BAR + GAP / 2.0, top, PLAIN, &lines));
            x += width + 2.0 * GAP;
        }
        self.y += GAP;
    }

    fn plot(&mut self, bars: &Bars) {
        let labels: Vec<_> =
            bars.groups.iter().map(|group| text::wrap(&group.label, LABEL_COLUMNS)).collect();
        let left = MARGIN + width_of(labels.iter().flatten()) + GAP;
        let values = bars.groups.iter().flat_map(|group| &group.values).flatten().copied();
        let width = WIDTH - MARGIN - VALUE_WIDTH - left;
        let scale = Scale { axis: Axis::covering(values), left, width };

        let (top, behind_bars) = (self.y, self.elements.len());
        for (group, label) in bars.groups.iter().zip(&labels) {
            self.group(group, label, bars.series.len(), &scale);
        }
        let bottom = self.y;
        for tick in scale.axis.ticks() {
            let (x, colour) = (scale.x(tick), if tick == 0.0 { "#666666" } else { "#e4e4e4" });
            let line = format!(r#"<path d="M{x:.1} {top}V{bottom}" stroke="{colour}"/>"#);
            self.elements.insert(behind_bars, line);
            self.text(x, bottom + 2.0, CENTRED, &tick_label(tick));
        }
        let unit = text::wrap(&bars.unit, TITLE_COLUMNS);
        self.y = self.lines(left + width / 2.0, bottom + LINE + GAP / 2.0, CENTRED, &unit);
    }

    fn group(&mut self, group: &Group, label: &[String], series: usize, scale: &Scale) {
        let rows = group.values.len().max(series);
        let height = height_of(rows.max(label.len())) + 1.5 * GAP;
        let centre = self.y + height / 2.0;
        self.lines(scale.left - GAP, centre - height_of(label.len()) / 2.0, RIGHT, label);
        for series in 0..rows {
            let top = centre - height_of(rows) / 2.0 + height_of(series);
            let value = group.values.get(series).copied().flatten();
            let end = scale.x(value.unwrap_or(0.0));
            if end > scale.left {
                self.bar(scale.left, top, end - scale.left, series);
            }
            self.text(end + GAP / 2.0, top, PLAIN, &value.map_or("n/a".into(), value_label));
        }
        self.y += height;
    }

    fn bar(&mut self, x: f64, top: f64, width: f64, series: usize) {
        let (y, colour) = (top + (LINE - BAR) / 2.0, PALETTE[series % PALETTE.len()]);
        // More hues could not be told apart, so the second round is hollow.
        let paint = match series / PALETTE.len() % 2 {
            0 => format!(r#"fill="{colour}""#),
            _ => format!(r#"fill="{colour}" fill-opacity="0.25" stroke="{colour}""#),
        };
        self.elements.push(format!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{BAR}" {paint}/>"#
        ));
    }

    /// Returns where the last line ends.
    fn lines(&mut self, x: f64, top: f64, style: &str, lines: &[String]) -> f64 {
        for (index, line) in lines.iter().enumerate() {
            self.text(x, top + height_of(index), style, line);
        }
        top + height_of(lines.len())
    }

    fn text(&mut self, x: f64, top: f64, style: &str, line: &str) {
        // Not every renderer knows `dominant-baseline`.
        let (baseline, line) = (top + 0.75 * LINE, text::escape(line));
        self.elements.push(format!(r#"<text x="{x:.1}" y="{baseline:.1}"{style}>{line}</text>"#));
    }
}

fn width_of<'a>(lines: impl IntoIterator<Item = &'a String>) -> f64 {
    let columns = lines.into_iter().map(|line| text::width(line.trim_end())).max();
    f64::from(columns.unwrap_or(0)) * COLUMN
}

fn height_of(lines: usize) -> f64 {
    lines as f64 * LINE
}
