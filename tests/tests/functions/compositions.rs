//! Graphs of functions and of the host's steps.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use thinwall::Error;
use thinwall::functions::{Composition, Dispatcher, Input, Item, Set};
use tokio::sync::Barrier;

use crate::dispatcher::{LONG, SHORT, with_moody};
use crate::{refused, timed_out, words};

type Outcome = Result<Vec<Set>, Box<dyn std::error::Error + Send + Sync>>;

/// Returns one item that says what it was called with.
async fn describe(sets: Vec<Set>) -> Outcome {
    let text = |set: &Set| {
        format!(
            "{}={}",
            set.name(),
            set.items().iter().flat_map(|it| str::from_utf8(it.data())).collect::<String>()
        )
    };
    Ok(words(&Vec::from_iter(sets.iter().map(text)).join(",")).into())
}

async fn run(
    dispatcher: &Dispatcher,
    graph: Composition,
    inputs: &[Set],
) -> Result<Vec<Set>, Error> {
    dispatcher.register_composition("graph", graph)?;
    dispatcher.invoke("graph", inputs, LONG).await
}

fn each_through_moody() -> Composition {
    Composition::new(["set"], ["out"]).call("moody", [Input::each("set")], ["out"])
}

#[tokio::test]
async fn a_step_fans_out_by_item_or_by_key() {
    let dispatcher = with_moody(&Dispatcher::builder());
    let set = |name, items: &[(&str, u32)]| {
        Set::new(name, items.iter().map(|(data, key)| Item::new("", *data).with_key(*key)))
    };
    let inputs = [
        set("p", &[("a", 9), ("b", 1), ("c", 9)]),
        set("q", &[("d", 5), ("e", 9)]),
        set("none", &[]),
    ];
    for (split, calls) in [
        ([Input::all("r"), Input::all("q").named("z")], "r=abc,z=de"),
        ([Input::each("r"), Input::all("q")], "r=a,q=de r=b,q=de r=c,q=de"),
        ([Input::by_key("r"), Input::by_key("q")], "r=b,q= r=,q=d r=ac,q=e"),
        ([Input::each("none"), Input::all("q")], ""),
    ] {
        let graph = Composition::new(["none", "p", "q"], ["set"])
            .call("moody", [Input::each("p")], ["r"])
            .host(describe, split, ["set"]);
        assert_eq!(run(&dispatcher, graph, &inputs).await.unwrap(), words(calls));
    }
}

#[tokio::test]
async fn a_fan_out_wider_than_the_queue_keeps_its_order() {
    let dispatcher = with_moody(Dispatcher::builder().workers(2).queue_size(0));
    let input = words(&(0..500).map(|n| format!("{n} ")).collect::<String>());
    assert_eq!(
        run(&dispatcher, each_through_moody(), &input).await.unwrap()[0].items(),
        input[0].items()
    );
}

#[tokio::test]
async fn a_fan_out_is_narrower_if_each_call_gets_a_long_list() {
    for (limit, expected) in [(1 << 20, 8), (20_000, 3), (1, 1)] {
        let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        let shared = Arc::clone(&counts);
        let count = move |_| {
            let counts = Arc::clone(&shared);
            async move {
                let [now, most] = &*counts;
                most.fetch_max(now.fetch_add(1, Relaxed) + 1, Relaxed);
                tokio::task::yield_now().await;
                now.fetch_sub(1, Relaxed);
                Ok(vec![])
            }
        };
        let inputs = [Input::each("jobs"), Input::all("list")];
        let graph = Composition::new(["jobs", "list"], ["jobs"]).host(count, inputs, [""; 0]);
        let sets = [("jobs", 8), ("list", 100)]
            .map(|(name, len)| Set::new(name, vec![Item::new("", ""); len]));
        let dispatcher = Dispatcher::builder().max_composition_size(limit).build().unwrap();
        run(&dispatcher, graph, &sets).await.unwrap();
        assert_eq!(counts[1].load(Relaxed), expected);
    }
}

#[tokio::test]
async fn independent_steps_run_at_once() {
    let barrier = Arc::new(Barrier::new(4));
    let meet = move |sets| {
        let barrier = Arc::clone(&barrier);
        async move { Ok(barrier.wait().await).map(|_| sets) }
    };
    let graph = Composition::new(["set"], ["a", "b"])
        .host(meet.clone(), [Input::each("set")], ["a"])
        .host(meet, [Input::all("set")], ["b"]);
    let outputs = run(&Dispatcher::new().unwrap(), graph, &words("1 2 3")).await.unwrap();
    assert_eq!(
        Vec::from_iter(outputs.iter().map(|set| (set.name(), set.items().len()))),
        [("a", 3), ("b", 3)]
    );
}

#[tokio::test]
async fn a_failure_or_the_deadline_stops_the_other_steps() {
    let dispatcher = with_moody(Dispatcher::builder().workers(2).max_composition_size(1000));
    refused(
        run(&dispatcher, each_through_moody(), &words("spin trap spin spin")).await,
        "unreachable",
    );
    assert!(timed_out(dispatcher.invoke("graph", words("spin spin spin"), SHORT).await));
    refused(
        dispatcher.invoke("graph", words(&"word ".repeat(50)), LONG).await,
        "limit of 1000 bytes",
    );
    assert!(dispatcher.invoke("graph", words("fine"), LONG).await.is_ok());

    let fails =
        Composition::new(["set"], ["out"]).host(async |_| Err("no database".into()), [], ["out"]);
    let error = run(&dispatcher, fails, &words("")).await.unwrap_err();
    assert_eq!(error.source().unwrap().to_string(), "no database");
}

#[tokio::test]
async fn sets_that_do_not_fit_are_named() {
    let (dispatcher, start) =
        (with_moody(&Dispatcher::builder()), || Composition::new(["set"], ["out"]));
    for (graph, reason) in [
        (start(), "nothing makes its output \"out\""),
        (start().call("moody", [Input::all("out")], ["out"]), "which nothing before it makes"),
        (start().call("moody", [], ["set"]), "\"set\" is made twice"),
        (
            start().call("moody", [Input::each("set"), Input::by_key("set")], ["out"]),
            "cannot divide another",
        ),
        (start().call("moody", [Input::all("set")], ["out", "more"]), "has returned 1 sets"),
        (start().call("absent", [], ["out"]), "nothing is registered"),
        (start().call("graph", [], ["out"]), "cannot be a step"),
        (Composition::new(["other"], ["other"]), "was given [\"set\"]"),
    ] {
        refused(run(&dispatcher, graph, &words("a")).await, reason);
    }
}
