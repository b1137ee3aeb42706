//! The queue, deadlines and the cache of hot functions.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use thinwall::Error;
use thinwall::functions::{Dispatcher, DispatcherBuilder};

use crate::{RUNTIME, moody, refused, timed_out, words};

pub(crate) const LONG: Duration = Duration::from_secs(60);
pub(crate) const SHORT: Duration = Duration::from_millis(30);

pub(crate) fn with_moody(options: &DispatcherBuilder) -> Dispatcher {
    let (dispatcher, function) = (options.build().unwrap(), moody());
    dispatcher.register("moody", move || Ok(function.clone()));
    dispatcher
}

#[tokio::test]
async fn many_calls_share_few_workers_and_each_fails_alone() {
    let dispatcher = with_moody(Dispatcher::builder().workers(2));
    let call = |n: u32| {
        let word = format!("{}{n}", ["fine", "trap", "x"][n as usize % 3]);
        (tokio::spawn(dispatcher.invoke("moody", words(&word), LONG)), word)
    };
    for (call, word) in Vec::from_iter((0..600).map(call)) {
        match call.await.unwrap() {
            Ok(sets) => assert!(sets == words(&word) && word.starts_with("fine")),
            Err(error) => assert!(matches!(error, Error::Ended(_)) && !word.starts_with("fine")),
        }
    }
}

#[tokio::test]
async fn a_full_queue_refuses_at_once_and_dropping_a_call_frees_its_worker() {
    let dispatcher = with_moody(Dispatcher::builder().workers(1).queue_size(2));
    let spinners =
        [(); 2].map(|()| tokio::spawn(dispatcher.invoke("moody", words("spin"), Duration::MAX)));
    // The time in the queue counts.
    tokio::task::yield_now().await;
    assert!(timed_out(dispatcher.invoke("moody", words("fine"), SHORT).await));
    let waiting = tokio::spawn(dispatcher.invoke("moody", words("fine"), LONG));
    assert!(matches!(dispatcher.invoke("moody", words("fine"), LONG).await, Err(Error::Busy)));
    spinners.iter().for_each(tokio::task::JoinHandle::abort);
    assert_eq!(waiting.await.unwrap().unwrap(), words("fine"));
}

#[tokio::test]
async fn a_deadline_frees_the_worker() {
    let dispatcher = with_moody(Dispatcher::builder().workers(1));
    assert!(timed_out(dispatcher.invoke("moody", words("spin"), SHORT).await));
    assert!(timed_out(dispatcher.invoke("moody", words("spin"), Duration::ZERO).await));
    assert_eq!(dispatcher.invoke("moody", words("fine"), LONG).await.unwrap(), words("fine"));
}

#[tokio::test]
async fn the_function_that_was_used_longest_ago_is_loaded_again() {
    let dispatcher = Dispatcher::builder().hot_functions(2).build().unwrap();
    let (function, loads) = (moody(), Arc::new(Mutex::new(String::new())));
    for name in ['a', 'b', 'c'] {
        let (function, loads) = (function.clone(), Arc::clone(&loads));
        dispatcher.register(name, move || {
            loads.lock().unwrap().push(name);
            Ok(function.clone())
        });
    }
    for name in "a b a c a b a".split(' ') {
        dispatcher.invoke(name, words("fine"), LONG).await.unwrap();
    }
    assert_eq!(*loads.lock().unwrap(), "abcb");
    assert!(dispatcher.unregister("a") && !dispatcher.unregister("a"));
    refused(dispatcher.invoke("a", [], LONG).await, "nothing is registered as \"a\"");
}

#[tokio::test]
async fn a_loader_that_fails_panics_or_is_slow_takes_no_worker_for_good() {
    let dispatcher = with_moody(Dispatcher::builder().workers(1));
    dispatcher.register("fails", || RUNTIME.load_bytes("nonsense")?.command().function([""]));
    refused(dispatcher.invoke("fails", [], LONG).await, "not WebAssembly");
    dispatcher.register("panics", || panic!("in the loader"));
    assert!(tokio::spawn(dispatcher.invoke("panics", [], LONG)).await.unwrap_err().is_panic());

    let (release, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    dispatcher.register("slow", move || {
        gate.lock().unwrap().recv().map_or(Err(Error::Busy), |()| Ok(moody()))
    });
    assert!(timed_out(dispatcher.invoke("slow", [], SHORT).await));
    drop(release);
    assert_eq!(dispatcher.invoke("moody", words("fine"), LONG).await.unwrap(), words("fine"));
}
