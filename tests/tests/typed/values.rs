//! Rust types, against the bindings that wit-bindgen has made for the guest.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{fmt, iter};

use bytes::Bytes;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
use thinwall::{Error, Host, Instance};

use crate::{HOST, assert_has, command, plugin, refusal, trap};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    y: i32,
    x: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Color {
    RgbBlue,
    Red,
    SeaGreen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Access {
    read: bool,
    set_uid: bool,
    write: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Big(u64),
    Nothing,
    Circle(f32),
    Line(Point, Point),
    At { x: i32, y: i32 },
    LongName(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sample(i16);

/// Its fields are not in the order of WIT's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    is_on: bool,
    text: String,
    letter: char,
    numbers: (u8, i64, i8, f32, u16, u64, i16, f64, u32, i32),
    bytes: Vec<u8>,
    color: Color,
    access: Access,
    shapes: Vec<Shape>,
    maybe: Option<Option<u16>>,
    outcome: Result<Vec<String>, Color>,
    done: Result<(), ()>,
    pairs: BTreeMap<String, f32>,
    samples: [Sample; 2],
}

/// The guest's `sample`.
fn sample() -> Everything {
    Everything {
        is_on: true,
        text: "grüß".into(),
        letter: '🦀',
        numbers: (255, i64::MIN, -128, 1.5, 65535, u64::MAX, -2, -0.25, u32::MAX, -3),
        bytes: vec![0, 128, 255],
        color: Color::RgbBlue,
        access: Access { read: true, set_uid: true, write: false },
        shapes: vec![
            Shape::Nothing,
            Shape::Circle(0.5),
            Shape::Line(Point { x: -1, y: 2 }, Point { x: 3, y: i32::MIN }),
            Shape::At { x: -1, y: 2 },
            Shape::LongName("x".into()),
            Shape::Big(1 << 40),
        ],
        maybe: Some(Some(7)),
        outcome: Ok(vec!["a".into(), String::new()]),
        done: Err(()),
        pairs: [("e".into(), 2.75), ("pi".into(), 3.25)].into(),
        samples: [Sample(-1), Sample(300)],
    }
}

const SHOWN: &str = "Everything { is-on: true, numbers: Numbers { a: 255, b: -9223372036854775808, \
    c: -128, d: 1.5, e: 65535, f: 18446744073709551615, g: -2, h: -0.25, i: 4294967295, j: -3 }, \
    letter: '🦀', text: \"grüß\", bytes: [0, 128, 255], color: Color::RgbBlue, \
    access: Access(READ | SET_UID), shapes: [Shape::Nothing, Shape::Circle(0.5), \
    Shape::Line((Point { x: -1, y: 2 }, Point { x: 3, y: -2147483648 })), \
    Shape::At(Point { x: -1, y: 2 }), Shape::LongName(\"x\"), Shape::Big(1099511627776)], \
    maybe: Some(Some(7)), outcome: Ok([\"a\", \"\"]), done: Err(()), \
    pairs: [(\"e\", 2.75), (\"pi\", 3.25)], samples: [-1, 300] }";

fn allocated(plugin: &mut Instance) -> u32 {
    plugin.call_typed("allocated", ()).unwrap()
}

#[test]
fn every_kind_of_value_reaches_the_guest_and_comes_from_it() {
    let mut plugin = plugin();
    assert_eq!(plugin.call_typed::<_, String>("show", (sample(),)).unwrap(), SHOWN);
    assert_eq!(plugin.call_typed::<_, Everything>("sample", ()).unwrap(), sample());
    for shape in sample().shapes {
        assert_eq!(plugin.call_typed::<_, Shape>("same_shape", (&shape,)).unwrap(), shape);
    }
    assert_eq!(allocated(&mut plugin), 0);
}

#[test]
fn an_import_takes_and_returns_every_kind_of_value() {
    let changed = Everything { maybe: Some(None), outcome: Err(Color::SeaGreen), ..sample() };
    let reply = changed.clone();
    let change = move |_: &mut Host<'_>, (value,): (Everything,)| {
        assert_eq!(value, sample());
        Ok(reply.clone())
    };
    let mut plugin = command().host_fn_typed(HOST, "change", change).instantiate().unwrap();
    assert_eq!(plugin.call_typed::<_, Everything>("relay", (sample(),)).unwrap(), changed);
    assert_eq!(allocated(&mut plugin), 0);
}

#[test]
fn json_goes_both_ways() {
    let mut plugin = plugin();
    let value: Value = plugin.call_typed("sample", ()).unwrap();
    assert_eq!(value["is-on"], true);
    assert_eq!(value["access"], json!(["read", "set-uid"]));
    assert_eq!(
        [&value["shapes"][0], &value["shapes"][1]],
        [&json!("nothing"), &json!({"circle": 0.5})]
    );
    assert_eq!([&value["maybe"], &value["done"]], [&json!(7), &json!({"err": null})]);
    assert_eq!(plugin.call_typed::<_, String>("show", [&value]).unwrap(), SHOWN);
    // So does the JSON of the Rust type, with the parameter by its name.
    assert_eq!(plugin.call_typed::<_, String>("show", json!({"value": sample()})).unwrap(), SHOWN);

    let mut value = value;
    value.as_object_mut().unwrap().remove("maybe");
    assert_has(plugin.call_typed::<_, String>("show", [value]).unwrap(), "maybe: None");
}

#[test]
fn flags_are_bools_or_names_or_bits() {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Right {
        SetUid,
        Write,
    }

    let mut plugin = plugin();
    let rights = BTreeSet::from([Right::SetUid, Right::Write]);
    assert_eq!(plugin.call_typed::<_, u8>("same-access", (&rights,)).unwrap(), 0b110);
    assert_eq!(plugin.call_typed::<_, BTreeSet<Right>>("same-access", (0b110,)).unwrap(), rights);
    assert_eq!(plugin.call_typed::<_, Vec<String>>("same-access", (["read"],)).unwrap(), ["read"]);
    assert_has(refusal(plugin.call_typed::<_, u8>("same-access", (8,))), "the integer 8");
    assert_has(refusal(plugin.call_typed::<_, Vec<Right>>("same-access", (1,))), "no `read`");
}

#[test]
fn bytes_and_text_of_any_length_pass_in_any_form() {
    /// It does not know its length beforehand.
    struct Filtered<'a>(&'a [u8]);

    impl Serialize for Filtered<'_> {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq(self.0.iter().filter(|_| true))
        }
    }

    let mut plugin = plugin();
    for len in [0, 1, 1 << 18, 600_001] {
        let bytes = Vec::from_iter((0..251).cycle().take(len));
        let as_vec: Vec<u8> =
            plugin.call_typed("same-bytes", (Bytes::from(bytes.clone()),)).unwrap();
        let from_slice: Bytes = plugin.call_typed("same-bytes", (&bytes[..],)).unwrap();
        let counted: Bytes = plugin.call_typed("same-bytes", (Filtered(&bytes),)).unwrap();
        assert!(as_vec == bytes && from_slice == bytes && counted == bytes, "{len}");

        let text = String::from_iter("a🦀é€x".chars().cycle().take(len));
        assert!(plugin.call_typed::<_, String>("same-text", (&text,)).unwrap() == text, "{len}");
    }
}

#[test]
fn a_vec_of_bytes_is_one_copy_unless_a_visitor_of_ones_own_makes_it() {
    #[derive(Deserialize)]
    struct Doubled(#[serde(deserialize_with = "doubled")] Vec<u8>);

    struct Doubling;

    impl<'de> Visitor<'de> for Doubling {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("bytes")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<u8>, A::Error> {
            let bytes = iter::from_fn(|| items.next_element::<u8>().transpose());
            bytes.map(|byte| Ok(2 * byte?)).collect()
        }
    }

    fn doubled<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        from.deserialize_seq(Doubling)
    }

    let mut plugin = plugin();
    // serde would start with a megabyte, and double that.
    let copy: Vec<u8> = plugin.call_typed("same-bytes", (vec![7_u8; 1_100_000],)).unwrap();
    assert_eq!((copy.len(), copy.capacity()), (1_100_000, 1_100_000));
    assert_eq!(plugin.call_typed::<_, Doubled>("same-bytes", ([1, 2],)).unwrap().0, [2, 4]);
}

#[test]
fn parameters_that_do_not_fit_are_named_and_leave_no_trace() {
    let mut plugin = plugin();
    let whole: Value = plugin.call_typed("sample", ()).unwrap();
    for (pointer, part, expected) in [
        (
            "/samples/1",
            json!(40_000),
            "`value.samples[1]` is `s16` in WIT: the Rust value is the integer 40000",
        ),
        ("/bytes/2", json!("x"), "`value.bytes[2]` is `u8` in WIT: the Rust value is text"),
        ("/pairs/1/1", json!(true), "`value.pairs[1].1` is `f32` in WIT: the Rust value is `true`"),
        (
            "/shapes/2/line/0",
            json!({"x": 1}),
            "`value.shapes[2].line.0` is `record { x: s32, y: s32 }` in WIT: the Rust value is without `y`",
        ),
        ("/shapes/3/at", json!({"x": 1, "y": 1, "z": 1}), "in WIT: it has no `z`"),
        ("/shapes/3/at", json!({"x": 1, "X": 1}), "`x` twice"),
        (
            "/shapes/1",
            json!("circle"),
            "`value.shapes[1].circle` is `f32` in WIT: the Rust value is empty",
        ),
        ("/shapes/1", json!({"big": 1, "circle": 1}), "a map without exactly one key"),
        ("/color", json!("pink"), "`enum { red, sea-green, RGB-blue }` in WIT: it has no `pink`"),
        ("/maybe", json!(-1), "`value.maybe` is `u16`"),
        ("/letter", json!("ab"), "`value.letter` is `char`"),
        ("/numbers/d", json!(1e300), "`value.numbers.d` is `f32`"),
        ("/numbers/a", json!(1.0), "the float 1.0"),
        ("/pairs/0", json!(["a"]), "`tuple<string, f32>` in WIT: the Rust value is 1 long, not 2"),
    ] {
        let mut value = whole.clone();
        *value.pointer_mut(pointer).unwrap() = part;
        assert_has(refusal(plugin.call_typed::<_, String>("show", [value])), expected);
    }
    let reason = refusal(plugin.call_typed::<_, String>("same-text", "bare"));
    assert_has(reason, "`func(text: string) -> string` takes a tuple, as in `(x,)`");
    assert_has(refusal(plugin.call_typed::<_, String>("same-text", ("a", "b"))), "longer than 1");
    assert_has(refusal(plugin.call_typed::<_, String>("same-text", ())), "empty");
    assert_eq!(allocated(&mut plugin), 0);
}

#[test]
fn a_result_that_does_not_fit_is_named_and_freed() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "none is ever made")]
    struct Misspelt {
        id: u64,
        name: Option<String>,
    }

    let mut plugin = plugin();
    let user = (300, "name", 0.5, (1, -2));
    let reason =
        refusal(plugin.call_typed::<_, (u64, String, f64, (u8, u8))>("same-user", (user,)));
    assert_has(reason, "`result.home.y` is `s32` in WIT: invalid value: integer `-2`, expected u8");
    let reason = refusal(plugin.call_typed::<_, (u64, u64)>("same-user", (user,)));
    assert_has(reason, "`result.display-name` is `string` in WIT: the Rust type expects u64");
    assert_has(
        refusal(plugin.call_typed::<_, (u64, String)>("same-user", (user,))),
        "it has 4 items",
    );
    assert_has(
        refusal(plugin.call_typed::<_, Misspelt>("same-user", (user,))),
        "no `display-name`",
    );
    assert_has(refusal(plugin.call_typed::<_, ()>("same-text", ("a",))), "`result` is `string`");
    assert_has(refusal(plugin.call_typed::<_, u8>("nothing", ())), "`result` is empty");
    assert_has(refusal(plugin.call_typed::<_, String>("same-bytes", (b"a",))), "`list<u8>`");
    plugin.call_typed::<_, IgnoredAny>("sample", ()).unwrap();
    assert_eq!(allocated(&mut plugin), 0);
}

#[test]
fn an_import_whose_types_do_not_fit_traps() {
    let mut command = command();
    command.host_fn_typed(HOST, "log", |_: &mut Host<'_>, (_,): (u8,)| Ok(12));
    let cause = trap(command.instantiate().unwrap().call_typed::<_, ()>("log-often", (1,)));
    assert_has(cause, "`test:plugin/host@1.2.3#log`, the parameter `line` is `string` in WIT");

    command.host_fn_typed(HOST, "log", |_: &mut Host<'_>, (line,): (String,)| Ok(line));
    let cause = trap(command.instantiate().unwrap().call_typed::<_, ()>("log-often", (1,)));
    assert_has(cause, "`result` is `u32` in WIT: the Rust value is text");
}

#[test]
fn a_value_that_changes_while_it_is_written_ends_the_guest() {
    struct Fickle(Cell<bool>);

    impl Serialize for Fickle {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            if self.0.replace(true) { to.serialize_u8(1) } else { to.serialize_str("") }
        }
    }

    trap(plugin().call_typed::<_, String>("same-text", (Fickle(false.into()),)));
}

#[tokio::test]
async fn calls_and_imports_can_be_async() {
    let log = async |host: &mut Host<'_, u32>, (line,): (String,)| {
        *host.state() += 1;
        if *host.state() > 3 {
            std::future::pending::<()>().await;
        }
        Ok(tokio::spawn(async move { line.len() }).await?)
    };
    let mut command = command();
    command.host_fn_typed_async(HOST, "log", log).timeout(Duration::from_secs(1));
    let mut plugin = command.instantiate_with_async(0_u32).await.unwrap();
    plugin.call_typed_async::<_, ()>("log-often", (3,)).await.unwrap();
    assert_eq!(*plugin.state(), 3);
    assert_has(refusal(plugin.call_typed::<_, ()>("nothing", ())), "is async");

    let page = plugin.call_typed_async("page.new", ("",)).await.unwrap();
    plugin.drop_resource_async(page).await.unwrap();
    assert_eq!(plugin.call_typed_async::<_, u32>("live-pages", ()).await.unwrap(), 0);

    let stuck = plugin.call_typed_async::<_, ()>("log-often", (1,)).await;
    assert!(matches!(stuck, Err(Error::Ended(status)) if status.timed_out()));
}
