//! A profile as one HTML page, which needs no script and loads nothing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use thinwall_chart::Bars;

use super::{Breakdown, Profile, StartupTimes, Statistics};

/// How many of the costliest calls are charted.
const CHARTED: usize = 10;

const STYLE: &str = include_str!("page.css");

/// Escapes any string, for use as the text of an element.
fn text(string: &str) -> String {
    let escape = |c: char| match c {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(c)),
        // These would be invisible, or change the direction of the text around them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_unicode().to_string(),
        _ if c.is_control() => c.escape_debug().to_string(),
        _ => c.into(),
    };
    string.chars().map(escape).collect()
}

/// The unit that suits a time, and how many of it a second has.
fn unit(time: Duration) -> (&'static str, f64) {
    match time.as_nanos() {
        ..1_000 => ("ns", 1e9),
        1_000..1_000_000 => ("µs", 1e6),
        1_000_000..1_000_000_000 => ("ms", 1e3),
        _ => ("s", 1.0),
    }
}

fn time(time: Duration) -> String {
    let (unit, scale) = unit(time);
    let value = time.as_secs_f64() * scale;
    format!("{value:.*}&nbsp;{unit}", usize::from(value < 100.0 && unit != "ns"))
}

/// Formats a number with a thin space between thousands.
fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join("&#8239;")
}

fn chart(title: &str, series: &[&str], groups: &[(&str, Vec<Duration>)]) -> String {
    let (unit, scale) =
        unit(groups.iter().flat_map(|(_, times)| times).copied().max().unwrap_or_default());
    let chart =
        groups.iter().fold(Bars::new(title, unit).series(series), |chart, (label, times)| {
            chart.group(*label, times.iter().map(|time| time.as_secs_f64() * scale))
        });
    format!("<figure>{}</figure>\n", chart.to_svg())
}

/// The section on syscalls or on functions of WASI: a chart of the costliest, and a table of all.
fn calls(title: &str, all: &BTreeMap<String, Statistics>) -> String {
    let mut rows: Vec<_> = all.iter().collect();
    rows.sort_by_key(|(_, statistics)| Reverse(statistics.total));
    let Some((_, first)) = rows.first() else { return String::new() };

    let parts = |it: &Statistics| vec![it.kernel, it.total.saturating_sub(it.kernel)];
    let costliest: Vec<_> =
        rows.iter().take(CHARTED).map(|(name, it)| (name.as_str(), parts(it))).collect();
    let chart = chart("Total time of the costliest", &["Kernel", "Thinwall"], &costliest);
    let counts = ["Calls", "Errors", "Bytes"].into_iter().chain(first.syscalls.map(|_| "Syscalls"));
    let head = counts.chain(["Total", "In kernel", "Median", "p90", "p99", "Longest"]);
    let head: String = head.map(|name| format!("<th scope=col>{name}")).collect();
    let row = |(name, it): &(&String, &Statistics)| {
        let counts = [it.count, it.errors, it.bytes].into_iter().chain(it.syscalls).map(number);
        let cells = counts.chain([it.total, it.kernel, it.p50, it.p90, it.p99, it.max].map(time));
        format!(
            "<tr><th scope=row>{}{}\n",
            text(name),
            cells.map(|it| format!("<td>{it}")).collect::<String>()
        )
    };
    let body: String = rows.iter().map(row).collect();
    format!(
        "<h2>{title}</h2>\n{chart}<div class=wide><table>\n<thead><tr><th scope=col>Name{head}\n<tbody>\n{body}</table></div>\n"
    )
}

impl Profile {
    /// The profile as a page with charts, in one file that loads nothing else.
    pub fn to_html(&self) -> String {
        let StartupTimes { load, compile, instantiate } = self.startup;
        let Breakdown { wall, guest, wasi, interface, kernel } = self.time;
        let one_each = |times: &[(&'static str, Duration)]| {
            times.iter().map(|(name, time)| (*name, vec![*time])).collect::<Vec<_>>()
        };
        let startup =
            one_each(&[("Load", load), ("Compile", compile), ("Instantiate", instantiate)]);
        let mut run = one_each(&[
            ("Guest", guest),
            ("WASI module", wasi),
            ("Interface", interface),
            ("Kernel", kernel),
        ]);
        run.retain(|(name, _)| *name != "WASI module" || !self.wasi.is_empty());

        let sum = |all: &BTreeMap<String, Statistics>, field: fn(&Statistics) -> u64| {
            number(all.values().map(field).fold(0, u64::saturating_add))
        };
        let facts = [
            ("Start-up", time(load + compile + instantiate)),
            ("Run", time(wall)),
            ("WASI calls", sum(&self.wasi, |it| it.count)),
            ("Syscalls", sum(&self.syscalls, |it| it.count)),
            ("Bytes moved", sum(&self.syscalls, |it| it.bytes)),
        ];
        let facts = facts.iter().filter(|(name, _)| *name != "WASI calls" || !self.wasi.is_empty());
        let facts: String =
            facts.map(|(name, value)| format!("<div><dt>{name}<dd>{value}</div>\n")).collect();
        let findings = match &self.findings[..] {
            [] => "<p>Nothing stands out.".into(),
            all => format!(
                "<ul>\n{}</ul>",
                all.iter().map(|it| format!("<li>{}\n", text(&it.message))).collect::<String>()
            ),
        };
        format!(
            include_str!("page.html"),
            program = text(&self.program),
            style = STYLE,
            facts = facts,
            findings = findings,
            run = chart("The run", &[], &run),
            startup = chart("Start-up", &[], &startup),
            wasi = calls("WASI calls", &self.wasi),
            syscalls = calls("Syscalls", &self.syscalls),
        )
    }
}
