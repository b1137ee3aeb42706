//! One call of a composition.

use std::collections::{BTreeMap, HashMap};
use std::panic;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use tokio::task::JoinSet;

use super::{Action, Composition, Split, Step};
use crate::Error;
use crate::functions::Dispatcher;
use crate::sets::{Item, Set};

/// How many calls of one step of the host's go on at once.
const HOST_CALLS: usize = 64;

/// What all steps of the call share.
struct Run {
    name: String,
    dispatcher: Dispatcher,
    deadline: Option<Instant>,
    /// The bytes that the steps have returned so far.
    size: AtomicUsize,
}

/// Waits for the next task to finish, and passes on its panic. Dropping `tasks` stops the others.
async fn next<T: 'static>(tasks: &mut JoinSet<T>) -> Option<T> {
    match tasks.join_next().await? {
        Ok(value) => Some(value),
        Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

impl Composition {
    /// Starts each step once its inputs exist, and returns the composition's outputs.
    pub(in crate::functions) async fn run(
        &self,
        name: &str,
        dispatcher: &Dispatcher,
        inputs: Vec<Set>,
        deadline: Option<Instant>,
    ) -> Result<Vec<Set>, Error> {
        let name = name.to_owned();
        let dispatcher = dispatcher.clone();
        let run = Arc::new(Run { name, dispatcher, deadline, size: AtomicUsize::new(0) });
        let given: Vec<_> = inputs.iter().map(Set::name).collect();
        if given.len() != self.inputs.len() || self.inputs.iter().any(|it| !given.contains(&&**it))
        {
            return Err(
                run.failed(format!("it takes the sets {:?}, and was given {given:?}", self.inputs))
            );
        }

        let mut sets: HashMap<_, _> = inputs.into_iter().map(|set| (set.name, set.items)).collect();
        let mut waiting = self.steps.clone();
        let mut running = JoinSet::new();
        loop {
            let is_ready =
                |step: &mut Arc<Step>| step.inputs.iter().all(|it| sets.contains_key(&it.set));
            for step in waiting.extract_if(.., is_ready) {
                let inputs = step.inputs.iter().map(|input| sets[&input.set].clone()).collect();
                running.spawn(step.run(Arc::clone(&run), inputs));
            }
            let Some(made) = next(&mut running).await else { break };
            sets.extend(made?.into_iter().map(|set| (set.name, set.items)));
        }
        Ok(self.outputs.iter().map(|name| Set::new(name, sets[name].clone())).collect())
    }
}

impl Run {
    fn failed(&self, reason: String) -> Error {
        Error::Composition { name: self.name.clone(), reason }
    }

    /// Makes one call of a step, and checks the number and the size of the sets that it returns.
    async fn call(&self, step: &Step, inputs: Vec<Set>) -> Result<Vec<Set>, Error> {
        let sets = match &step.action {
            Action::Function(name) => self.dispatcher.step(name, inputs, self.deadline).await?,
            Action::Host(host) => host(inputs)
                .await
                .map_err(|source| Error::Step { composition: self.name.clone(), source })?,
        };
        let size = sets.iter().flat_map(Set::items).map(Item::cost).sum();
        let limit = self.dispatcher.options().max_composition_size;
        if sets.len() != step.outputs.len() {
            let Step { action, outputs, .. } = step;
            Err(self
                .failed(format!("{action:?} has returned {} sets, for {outputs:?}", sets.len())))
        } else if self.size.fetch_add(size, Ordering::Relaxed) + size > limit {
            Err(self
                .failed(format!("its steps have returned more than the limit of {limit} bytes")))
        } else {
            Ok(sets)
        }
    }
}

impl Step {
    /// Takes the divided inputs out of `inputs`, and returns each call's part of them, indexed by
    /// call and then by input.
    fn divide(&self, inputs: &mut [Vec<Item>]) -> Vec<Vec<Vec<Item>>> {
        let mut calls = BTreeMap::new();
        let none = vec![Vec::new(); inputs.len()];
        for (index, (input, items)) in self.inputs.iter().zip(inputs).enumerate() {
            if input.split != Split::All {
                for (position, item) in items.drain(..).enumerate() {
                    let call =
                        if input.split == Split::Each { position } else { item.key() as usize };
                    calls.entry(call).or_insert_with(|| none.clone())[index].push(item);
                }
            }
        }
        match self.inputs.iter().all(|input| input.split == Split::All) {
            true => vec![none],
            false => calls.into_values().collect(),
        }
    }

    /// Makes all of the step's calls, several at once, and joins their outputs in order.
    async fn run(
        self: Arc<Self>,
        run: Arc<Run>,
        mut inputs: Vec<Vec<Item>>,
    ) -> Result<Vec<Set>, Error> {
        // Limit the calls under way, so that a step with many does not fill the queue ahead of
        // other callers.
        let width = match self.action {
            Action::Function(_) => 2 * run.dispatcher.options().workers,
            Action::Host(_) => HOST_CALLS,
        };
        let mut calls = self.divide(&mut inputs).into_iter().enumerate();
        // Each call has its own list of the items that are not divided. Only their data is shared.
        let copied: usize =
            inputs.iter().flatten().map(|item| item.cost() - item.data().len()).sum();
        let width = (run.dispatcher.options().max_composition_size / copied.max(1)).clamp(1, width);
        let mut running = JoinSet::new();
        let mut results = BTreeMap::new();
        loop {
            for (position, parts) in calls.by_ref().take(width - running.len()) {
                let all = self.inputs.iter().zip(&inputs).zip(parts);
                let sets = all.map(|((input, whole), part)| {
                    Set::new(&input.name, whole.iter().cloned().chain(part))
                });
                let step = Arc::clone(&self);
                let run = Arc::clone(&run);
                let sets = sets.collect();
                running.spawn(async move { (position, run.call(&step, sets).await) });
            }
            let Some((position, result)) = next(&mut running).await else { break };
            results.insert(position, result?);
        }
        let mut outputs: Vec<_> = self.outputs.iter().map(|name| Set::new(name, [])).collect();
        for sets in results.into_values() {
            outputs.iter_mut().zip(sets).for_each(|(output, set)| output.items.extend(set.items));
        }
        Ok(outputs)
    }
}
