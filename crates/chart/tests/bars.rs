//! Charts, read back from their SVG.

use thinwall_chart::{Bars, stack};

fn number(element: &str, attribute: &str) -> f64 {
    let (_, rest) = element.split_once(&format!(" {attribute}=\"")).unwrap();
    rest.split('"').next().unwrap().parse().unwrap()
}

/// The bars, and the legend's keys before them.
fn rects(svg: &str) -> impl Iterator<Item = &str> {
    svg.lines().filter(|line| line.starts_with("<rect x="))
}

fn texts(svg: &str) -> Vec<&str> {
    let elements = svg.lines().filter_map(|line| line.strip_suffix("</text>"));
    elements.map(|element| element.split_once('>').unwrap().1).collect()
}

fn assert_inside_the_page(svg: &str) {
    let (width, height) = (number(svg, "width"), number(svg, "height"));
    for element in svg.lines().filter(|line| line.contains(" x=\"")) {
        let length = if element.starts_with("<rect") { number(element, "width") } else { 0.0 };
        let (x, y) = (number(element, "x"), number(element, "y"));
        assert!(x >= 0.0 && length >= 0.0 && x + length < width, "{element}");
        assert!((0.0..height).contains(&y), "{element}");
    }
}

#[test]
fn bars_are_as_long_as_their_values_across_groups() {
    let svg = Bars::new("t", "u").group("a", [1.0, 4.0]).group("b", [2.0]).to_svg();
    let widths: Vec<_> = rects(&svg).map(|rect| number(rect, "width")).collect();
    assert_eq!(widths.len(), 3);
    for (width, value) in widths.iter().zip([1.0, 4.0, 2.0]) {
        assert!((width / value - widths[0]).abs() < 0.1, "{widths:?}");
    }
}

#[test]
fn a_missing_value_keeps_its_place_and_the_others_their_colours() {
    let svg = Bars::new("t", "ms").series(["x", "y", "z"]).group("a", [None, Some(1.5)]).to_svg();
    assert_eq!(
        texts(&svg),
        ["t", "x", "y", "z", "a", "n/a", "1.50", "n/a", "0", "0.5", "1", "1.5", "ms"]
    );
    let paints: Vec<_> = rects(&svg).map(|rect| rect.split_once("fill").unwrap().1).collect();
    assert_eq!(paints[3..], [paints[1]]);
}

#[test]
fn any_string_stays_text() {
    let name = "<b>&]]>\0\x1b\n\u{202e}\u{ffff}";
    let svg = Bars::new(name, name).series([name]).group("<b>\x07", [1.0]).to_svg();
    assert_eq!(svg.matches(r"&lt;b&gt;&amp;]]&gt;\u{0}\u{1b}\n\u{202e}\u{ffff}").count(), 4);
    assert!(!svg.contains("<b>") && svg.chars().all(|c| c == '\n' || matches!(c, ' '..='~')));
}

#[test]
fn extreme_values_stay_on_the_page() {
    let values = [0.0, -1.0, 5e-324, 1e-9, 1e300, f64::MAX, f64::INFINITY, f64::NAN];
    for value in values {
        assert_inside_the_page(&Bars::new("t", "u").group("a", [value]).to_svg());
    }
    let svg = Bars::new("t", "u").group("a", values).to_svg();
    assert_inside_the_page(&svg);
    assert_eq!(
        texts(&svg)[2..10],
        ["0", "-1.00", "4.94e-324", "1.00e-9", "1.00e300", "1.80e308", "inf", "NaN"]
    );
    assert_inside_the_page(&Bars::new("", "").to_svg());
}

#[test]
fn long_labels_wrap_and_lose_nothing() {
    let label = format!("some/folder/{} 漢字.wasm", "x".repeat(200));
    let chart = Bars::new(&label, &label).series([&label; 20]);
    let svg = (0..300).fold(chart, |chart, _| chart.group(&label, [1.0])).to_svg();
    assert_inside_the_page(&svg);
    assert!(texts(&svg).iter().all(|line| line.len() < 100));
    assert_eq!(texts(&svg).concat().matches(&label).count(), 322);
}

#[test]
fn stacked_charts_have_a_scale_each() {
    let svg = stack(&[1.0, 1000.0].map(|value| Bars::new("t", "u").group("a", [value])));
    assert_inside_the_page(&svg);
    let bars: Vec<_> = rects(&svg).map(|rect| (number(rect, "width"), number(rect, "y"))).collect();
    assert!(bars[0].0 == bars[1].0 && bars[0].1 < bars[1].1, "{bars:?}");
}
