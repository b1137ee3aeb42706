//! The guest's resources, and the embedder's.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use thinwall::{Command, Host, Instance, Resource};

use crate::{HOST, assert_has, command, plugin, refusal, trap};

const STALE: &str = "has been dropped or given away";

fn page<S: Send + 'static>(plugin: &mut Instance<S>, title: &str) -> Resource {
    plugin.call_typed("page.new", (title,)).unwrap()
}

fn live_pages(plugin: &mut Instance) -> u32 {
    plugin.call_typed("live-pages", ()).unwrap()
}

#[test]
fn the_guests_resources_are_held_passed_and_dropped() {
    let mut plugin = plugin();
    let [a, b, c] = ["a", "b", "c"].map(|title| page(&mut plugin, title));
    let joined: Resource = plugin.call_typed("Page::join_all", ([a, b], c)).unwrap();
    assert_eq!(plugin.call_typed::<_, String>("page.title", (joined,)).unwrap(), "abc");
    assert_eq!(live_pages(&mut plugin), 2);
    plugin.drop_resource(c).unwrap();
    assert_eq!(live_pages(&mut plugin), 1);

    // New ones take their places in the guest.
    _ = [0; 4].map(|_| page(&mut plugin, "new"));
    for stale in [a, c] {
        assert_has(refusal(plugin.call_typed::<_, String>("page.title", (stale,))), STALE);
        assert_has(refusal(plugin.drop_resource(stale)), STALE);
    }
}

#[test]
fn a_resource_is_never_taken_for_another() {
    let [mut plugin, mut other] = [plugin(), plugin()];
    let [a, b] = ["a", "b"].map(|title| page(&mut plugin, title));
    let foreign = page(&mut other, "foreign");
    let token = plugin.resources().insert("token", ()).unwrap();
    for (params, expected) in [
        (([a, foreign], b), "another instance's"),
        (
            ([a, token], b),
            "`pages[1]` is `page` in WIT: this resource is a `test:plugin/host@1.2.3#token`",
        ),
        (([a, a], b), "given away in the same call"),
        (
            ([a, b], b),
            "`last` is `borrow<page>` in WIT: this resource is given away in the same call",
        ),
    ] {
        assert_has(refusal(plugin.call_typed::<_, Resource>("page.join-all", params)), expected);
    }
    assert_has(refusal(plugin.call_typed::<_, String>("page.title", (1,))), STALE);
    assert_has(refusal(plugin.call_typed::<_, ()>("log-often", (a,))), "is a `Resource`");
    assert_has(refusal(plugin.call_typed::<_, Resource>("live-pages", ())), "is `Resource`");
    assert_has(plugin.resources().get::<()>(a).unwrap_err().to_string(), "holds no `()`");
    assert_has(plugin.resources().remove::<u8>(token).unwrap_err().to_string(), "holds no `u8`");
    assert_has(plugin.resources().insert("page", ()).unwrap_err().to_string(), "#counter`");
    // The calls that failed have given nothing away.
    plugin.call_typed::<_, Resource>("page.join-all", ([a], b)).unwrap();
}

#[test]
fn resources_that_the_embedder_never_sees_are_dropped() {
    #[derive(Deserialize)]
    struct Cover {
        #[expect(dead_code, reason = "it is ignored")]
        page: IgnoredAny,
        number: u32,
    }

    let mut plugin = plugin();
    refusal(plugin.call_typed::<_, [(Resource, u32); 2]>("covers", (3,)));
    refusal(plugin.call_typed::<_, Vec<(u32, u32)>>("covers", (3,)));
    assert_eq!(plugin.call_typed::<_, Vec<Cover>>("covers", (3,)).unwrap()[2].number, 2);
    assert_eq!(live_pages(&mut plugin), 0);

    let covers: Value = plugin.call_typed("covers", (3,)).unwrap();
    assert_eq!(plugin.call_typed::<_, String>("page.title", [&covers[1]["page"]]).unwrap(), "1");
    assert_eq!(live_pages(&mut plugin), 3);
}

struct Counter(u32);

#[derive(Default)]
struct State {
    destroyed: Vec<u32>,
    kept: Option<Resource>,
}

fn counting() -> Command {
    let mut command = command();
    command
        .host_fn_typed(HOST, "Counter::new", |host: &mut Host<'_>, (start,): (u32,)| {
            Ok(host.resources().insert("counter", Counter(start))?)
        })
        .host_fn_typed(
            HOST,
            "counter.add",
            |host: &mut Host<'_, State>, (this, amount): (Resource, u32)| {
                host.state().kept = Some(this);
                let Counter(count) = host.resources().get(this)?;
                *count += amount;
                Ok(*count)
            },
        )
        .host_fn_typed(
            HOST,
            "counter.merge",
            |host: &mut Host<'_>, (a, b): (Resource, Resource)| {
                let resources = host.resources();
                let sum = resources.remove::<Counter>(a)?.0 + resources.get::<Counter>(b)?.0;
                Ok(resources.insert("counter", Counter(sum))?)
            },
        )
        .host_destructor(HOST, "counter", |host: &mut Host<'_, State>, Counter(count)| {
            host.state().destroyed.push(count);
            Ok(())
        });
    command
}

#[test]
fn the_embedder_defines_resources_with_a_destructor() {
    let mut plugin = counting().instantiate_with(State::default()).unwrap();
    let counter: Resource = plugin.call_typed("count", ()).unwrap();
    assert_eq!(plugin.state().destroyed, [15]);
    assert_eq!(plugin.call_typed::<_, u32>("add-to", (counter, 2)).unwrap(), 117);
    assert_eq!(plugin.resources().get::<Counter>(counter).unwrap().0, 117);

    let borrowed = plugin.state().kept.unwrap();
    assert_has(refusal(plugin.drop_resource(borrowed)), STALE);

    plugin.call_typed::<_, ()>("consume", (counter,)).unwrap();
    let own = plugin.resources().insert("test:plugin/host#counter", Counter(1)).unwrap();
    plugin.drop_resource(own).unwrap();
    assert_eq!(plugin.state().destroyed, [15, 117, 1]);
}

#[test]
fn without_a_destructor_the_value_is_dropped() {
    let (mut plugin, value) = (plugin(), Arc::new(()));
    let [a, b] = [0; 2].map(|_| plugin.resources().insert("token", Arc::clone(&value)).unwrap());
    plugin.call_typed::<_, ()>("drop-token", (a,)).unwrap();
    let b: Resource = plugin.call_typed("same-token", (b,)).unwrap();
    assert_eq!(Arc::strong_count(plugin.resources().get::<Arc<()>>(b).unwrap()), 2);
    drop(plugin);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn a_host_function_cannot_end_what_is_in_use() {
    for (choice, expected) in
        [(0, "only borrowed"), (1, "lent to the guest"), (2, "between its calls")]
    {
        let add = |host: &mut Host<'_, Vec<Resource>>, (this, choice): (Resource, usize)| {
            let resource = [this, host.state()[0], host.state()[1]][choice];
            host.drop_resource(resource).map(|()| 0)
        };
        let mut command = command();
        command.host_fn_typed(HOST, "counter.add", add);
        let mut plugin = command.instantiate_with(Vec::<Resource>::new()).unwrap();
        let counter = plugin.resources().insert("counter", Counter(7)).unwrap();
        *plugin.state_mut() = vec![counter, page(&mut plugin, "")];
        assert_has(trap(plugin.call_typed::<_, u32>("add-to", (counter, choice))), expected);
        // The value outlives the guest.
        assert_eq!(plugin.resources().remove::<Counter>(counter).unwrap().0, 7);
    }
}

#[test]
fn an_instance_has_a_limited_number_of_resources() {
    let mut plugin = plugin();
    let resources = plugin.resources();
    let count = (0..).take_while(|_| resources.insert("token", ()).is_ok()).count();
    assert_eq!(count, 1_000_000);
    assert_has(trap(plugin.call_typed::<_, Resource>("page.new", ("",))), "1000000 resources");
}
