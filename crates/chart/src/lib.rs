//! Grouped horizontal bar charts, as SVG that needs no script, font or style sheet.
//!
//! ```
//! use thinwall_chart::Bars;
//!
//! let svg = Bars::new("Run time", "ms")
//!     .series(["trap", "uffd"])
//!     .group("gemm", [12.5, 10.9])
//!     .group("lu", [Some(7.25), None])
//!     .to_svg();
//! assert!(svg.contains(">12.5<"));
//! ```

mod axis;
mod draw;
mod text;

/// A chart with a group of bars for each label, and in each group a bar for each series.
///
/// Any string is safe as a title, name or label: it is shown as text, on several
/// lines if it is long.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bars {
    title: String,
    unit: String,
    series: Vec<String>,
    groups: Vec<Group>,
}

#[derive(Clone, Debug)]
struct Group {
    label: String,
    values: Vec<Option<f64>>,
}

impl Bars {
    /// Starts an empty chart. The unit is written under the axis.
    pub fn new(title: impl Into<String>, unit: impl Into<String>) -> Self {
        Self { title: title.into(), unit: unit.into(), series: Vec::new(), groups: Vec::new() }
    }

    /// Names the bars of every group, from the top. Without names there is no legend.
    pub fn series(mut self, names: impl IntoIterator<Item: ToString>) -> Self {
        self.series = names.into_iter().map(|name| name.to_string()).collect();
        self
    }

    /// Adds a group below the others, with an `f64` or an `Option<f64>` for each series.
    ///
    /// A missing value reads "n/a". The axis starts at zero, so a value that is
    /// negative or not finite is written out and has no bar.
    pub fn group(
        mut self,
        label: impl Into<String>,
        values: impl IntoIterator<Item: Into<Option<f64>>>,
    ) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        self.groups.push(Group { label: label.into(), values });
        self
    }

    /// Draws the chart, as a whole SVG document.
    #[must_use]
    pub fn to_svg(&self) -> String {
        stack(std::slice::from_ref(self))
    }
}

/// Draws charts one below the other, each with its own axis, as one SVG document.
#[must_use]
pub fn stack(charts: &[Bars]) -> String {
    draw::document(charts)
}
