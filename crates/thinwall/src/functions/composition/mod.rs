//! Graphs of functions and of the host's own steps.

mod running;

use std::collections::HashSet;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use super::Set;

type HostResult = Result<Vec<Set>, Box<dyn std::error::Error + Send + Sync>>;
type HostStep = dyn Fn(Vec<Set>) -> Pin<Box<dyn Future<Output = HostResult> + Send>> + Send + Sync;

/// Steps that pass sets on by name, for a [`Dispatcher`](super::Dispatcher) to run.
///
/// A step starts once its inputs exist, so steps that do not depend on each other run at once.
/// If one fails, the others are stopped, and its error is the call's.
///
/// ```
/// use thinwall::functions::{Composition, Input, Item, Set};
///
/// # async fn download(url: &[u8]) -> std::io::Result<Vec<u8>> { Ok(url.into()) }
/// let fetch = async |inputs: Vec<Set>| {
///     let url = &inputs[0].items()[0];
///     Ok(vec![Set::new("", [Item::new(url.name(), download(url.data()).await?)])])
/// };
/// let word_count = Composition::new(["urls"], ["totals"])
///     .host(fetch, [Input::each("urls")], ["pages"])
///     .call("split", [Input::each("pages")], ["words"])
///     .call("count", [Input::by_key("words")], ["totals"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Composition {
    inputs: Vec<String>,
    outputs: Vec<String>,
    steps: Vec<Arc<Step>>,
}

/// One step of a [`Composition`]: what it runs, the sets that it takes, and those that it makes.
#[derive(Debug)]
struct Step {
    action: Action,
    inputs: Vec<Input>,
    outputs: Vec<String>,
}

/// What a step runs: a registered function, by its name, or the embedder's own code.
enum Action {
    Function(String),
    Host(Box<HostStep>),
}

/// A set that a step takes, and how it is divided among the step's calls.
///
/// What those calls return is joined in their order.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    set: String,
    /// The name under which the step gets the set.
    name: String,
    split: Split,
}

/// How an input is divided among a step's calls; see the constructors of [`Input`].
#[derive(Clone, Copy, Debug, PartialEq)]
enum Split {
    All,
    Each,
    ByKey,
}

impl Input {
    fn new(set: String, split: Split) -> Self {
        Self { name: set.clone(), set, split }
    }

    /// Every call gets the whole set.
    pub fn all(set: impl Into<String>) -> Self {
        Self::new(set.into(), Split::All)
    }

    /// One call for each item. A step with such an input can divide no other.
    pub fn each(set: impl Into<String>) -> Self {
        Self::new(set.into(), Split::Each)
    }

    /// One call for each key, in ascending order. If a step has several such inputs, a call
    /// gets the items with its key from each.
    pub fn by_key(set: impl Into<String>) -> Self {
        Self::new(set.into(), Split::ByKey)
    }

    /// Passes the set under another name.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl Composition {
    /// Names the sets that a call has to pass, and those that it gets back.
    pub fn new(
        inputs: impl IntoIterator<Item: Into<String>>,
        outputs: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self { inputs: strings(inputs), outputs: strings(outputs), steps: Vec::new() }
    }

    /// Adds a step that calls a registered function. `outputs` names the sets that the function
    /// returns, in order.
    pub fn call(
        self,
        function: impl Into<String>,
        inputs: impl IntoIterator<Item = Input>,
        outputs: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.step(Action::Function(function.into()), inputs, strings(outputs))
    }

    /// Adds a step of your own, for I/O. It runs as a tokio task, up to 64 calls at once, and
    /// takes no worker. Its error becomes an [`Error::Step`](crate::Error::Step).
    pub fn host<F>(
        self,
        step: impl Fn(Vec<Set>) -> F + Send + Sync + 'static,
        inputs: impl IntoIterator<Item = Input>,
        outputs: impl IntoIterator<Item: Into<String>>,
    ) -> Self
    where
        F: Future<Output = Result<Vec<Set>, Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        self.step(
            Action::Host(Box::new(move |sets| Box::pin(step(sets)))),
            inputs,
            strings(outputs),
        )
    }

    fn step(
        mut self,
        action: Action,
        inputs: impl IntoIterator<Item = Input>,
        outputs: Vec<String>,
    ) -> Self {
        self.steps.push(Arc::new(Step { action, inputs: inputs.into_iter().collect(), outputs }));
        self
    }

    /// Checks that the steps' sets fit together. A step can use only the sets that are made before
    /// it, so there is no cycle.
    pub(super) fn check(&self) -> Result<(), String> {
        fn define<'a>(known: &mut HashSet<&'a String>, names: &'a [String]) -> Result<(), String> {
            names
                .iter()
                .find(|name| !known.insert(name))
                .map_or(Ok(()), |name| Err(format!("the set {name:?} is made twice")))
        }

        let mut known = HashSet::new();
        define(&mut known, &self.inputs)?;
        for Step { action, inputs, outputs } in self.steps.iter().map(Arc::as_ref) {
            if let Some(Input { set, .. }) = inputs.iter().find(|input| !known.contains(&input.set))
            {
                return Err(format!(
                    "{action:?} takes the set {set:?}, which nothing before it makes"
                ));
            }
            let divided = inputs.iter().filter(|input| input.split != Split::All).count();
            if divided > 1 && inputs.iter().any(|input| input.split == Split::Each) {
                return Err(format!(
                    "{action:?} takes each item of one set, and so cannot divide another"
                ));
            }
            define(&mut known, outputs)?;
        }
        let missing = self.outputs.iter().find(|name| !known.contains(name));
        missing.map_or(Ok(()), |name| Err(format!("nothing makes its output {name:?}")))
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(name) => write!(f, "the function {name:?}"),
            Self::Host(_) => f.write_str("a step of the host's"),
        }
    }
}
