//! The scale, and how numbers are written.

/// A linear scale from zero, with ticks at round numbers.
pub(crate) struct Axis {
    step: f64,
    end: f64,
}

impl Axis {
    /// The most intervals between ticks.
    const INTERVALS: u8 = 6;

    pub(crate) fn covering(values: impl Iterator<Item = f64>) -> Self {
        let largest = values.filter(|value| value.is_finite()).fold(0.0, f64::max);
        // Below this, the powers of ten underflow.
        let largest = if largest < 1e-300 { 1.0 } else { largest };
        let least = largest / f64::from(Self::INTERVALS);
        let power = 10_f64.powf(least.log10().floor());
        let mut round = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
        let step = round.find(|step| *step >= least).unwrap_or(10.0 * power);
        Self { step, end: ((largest / step).ceil() * step).min(f64::MAX) }
    }

    pub(crate) fn ticks(&self) -> impl Iterator<Item = f64> {
        let ticks = (0..=Self::INTERVALS).map(|index| f64::from(index) * self.step);
        ticks.filter(|tick| *tick <= self.end)
    }

    /// How far along the axis a value lies, from 0 to 1. What has no place on it is at 0.
    pub(crate) fn fraction(&self, value: f64) -> f64 {
        if value.is_finite() && value > 0.0 { value / self.end } else { 0.0 }
    }
}

/// At least three significant digits, in at most ten characters.
pub(crate) fn value_label(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.001..0.01 => format!("{value:.5}"),
        0.01..0.1 => format!("{value:.4}"),
        0.1..1.0 => format!("{value:.3}"),
        1.0..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        100.0..1e7 => format!("{value:.0}"),
        _ => format!("{value:.2e}"),
    }
}

/// A tick is exact, so it needs no trailing zeros to show its precision.
pub(crate) fn tick_label(tick: f64) -> String {
    let label = value_label(tick);
    let (digits, exponent) = label.split_at(label.find('e').unwrap_or(label.len()));
    if digits.contains('.') {
        format!("{}{exponent}", digits.trim_end_matches('0').trim_end_matches('.'))
    } else {
        label
    }
}

#[cfg(test)]
mod tests {
    use super::{Axis, tick_label};

    fn ticks(largest: f64) -> String {
        let axis = Axis::covering([largest].into_iter());
        axis.ticks().map(tick_label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_reach_the_largest_value() {
        assert_eq!(ticks(1.35), "0 0.5 1 1.5");
        assert_eq!(ticks(0.29), "0 0.05 0.1 0.15 0.2 0.25 0.3");
        assert_eq!(ticks(1000.0), "0 200 400 600 800 1000");
        assert_eq!(ticks(2.4e20), "0 5e19 1e20 1.5e20 2e20 2.5e20");
        assert_eq!(ticks(0.0), "0 0.2 0.4 0.6 0.8 1");
    }
}
