//! Serves many functions to async callers.

mod lru;
mod queue;

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use thinwall_os::lock;
use tokio::sync::Semaphore;

use self::lru::{Entry, Lru};
use self::queue::Queue;
use super::{Composition, Function, Set};
use crate::asynchronous::Job;
use crate::kernel::Exit;
use crate::{Error, ExitStatus, Usage};

/// Runs functions and [`Composition`]s by name, on a fixed number of threads. Clones are cheap.
///
/// ```no_run
/// use std::time::Duration;
/// use thinwall::Runtime;
/// use thinwall::functions::{Dispatcher, Item, Set};
///
/// # async fn serve() -> Result<(), thinwall::Error> {
/// let (runtime, dispatcher) = (Runtime::new()?, Dispatcher::new()?);
/// dispatcher.register("resize", move || runtime.load("resize.wasm")?.command().function(["out"]));
///
/// let photos = Set::new("photos", [Item::new("cat.png", *b"...")]);
/// let outputs = dispatcher.invoke("resize", [photos], Duration::from_secs(1)).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Dispatcher(Arc<Inner>);

struct Inner {
    registry: Mutex<HashMap<String, Registered>>,
    lru: Arc<Lru>,
    queue: Queue,
    /// Has a permit for each call that may be running or waiting.
    room: Arc<Semaphore>,
    options: DispatcherBuilder,
}

/// What a name in the registry stands for.
#[derive(Clone)]
enum Registered {
    Function(Arc<Entry>),
    Composition(Arc<Composition>),
}

/// Configures a [`Dispatcher`].
#[derive(Clone, Debug)]
pub struct DispatcherBuilder {
    pub(super) workers: usize,
    queue_size: usize,
    hot_functions: usize,
    pub(super) max_composition_size: usize,
}

fn timed_out() -> Error {
    Error::Ended(ExitStatus::exited(Exit::TimedOut, Usage::default()))
}

impl Default for DispatcherBuilder {
    fn default() -> Self {
        let workers = thread::available_parallelism().map_or(1, NonZero::get);
        Self { workers, queue_size: 1024, hot_functions: 128, max_composition_size: 256 << 20 }
    }
}

impl DispatcherBuilder {
    /// How many threads run functions, at least one. The default is one for each core.
    pub fn workers(&mut self, threads: usize) -> &mut Self {
        self.workers = threads.max(1);
        self
    }

    /// How many calls may be under way besides one for each worker. The default is 1,024.
    /// A composition counts as one, and so is never refused halfway.
    pub fn queue_size(&mut self, calls: usize) -> &mut Self {
        self.queue_size = calls;
        self
    }

    /// How many functions are kept loaded. The default is 128. Beyond it, the one that was
    /// used longest ago is dropped, and is loaded again when it is next called.
    pub fn hot_functions(&mut self, functions: usize) -> &mut Self {
        self.hot_functions = functions;
        self
    }

    /// How many bytes all steps of a composition may return in one call. The default is 256 MiB.
    pub fn max_composition_size(&mut self, bytes: usize) -> &mut Self {
        self.max_composition_size = bytes;
        self
    }

    /// Starts the workers. They end once the dispatcher and all its calls have been dropped.
    pub fn build(&self) -> Result<Dispatcher, Error> {
        let room = self.workers.saturating_add(self.queue_size).min(Semaphore::MAX_PERMITS);
        Ok(Dispatcher(Arc::new(Inner {
            registry: Mutex::default(),
            lru: Arc::new(Lru::new(self.hot_functions)),
            queue: Queue::start(self.workers).map_err(Error::thread)?,
            room: Arc::new(Semaphore::new(room)),
            options: self.clone(),
        })))
    }
}

impl Dispatcher {
    /// Makes a dispatcher with the default options.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts from the default options.
    pub fn builder() -> DispatcherBuilder {
        DispatcherBuilder::default()
    }

    /// Registers a function, in place of whatever has this name.
    ///
    /// `load` runs on a worker whenever the function is called and is not
    /// [hot](DispatcherBuilder::hot_functions). Its error is that call's; wrap one of your own
    /// in [`Error::Other`]. No deadline interrupts it, so have it load code that is precompiled
    /// or in the cache.
    pub fn register(
        &self,
        name: impl Into<String>,
        load: impl Fn() -> Result<Function, Error> + Send + Sync + 'static,
    ) {
        self.replace(name.into(), Some(Registered::Function(Entry::new(Box::new(load)))));
    }

    /// Registers a composition, in place of whatever has this name. Its functions are looked up
    /// when it runs.
    ///
    /// # Errors
    ///
    /// [`Error::Composition`] if a set is made twice, or used before it is made.
    pub fn register_composition(
        &self,
        name: impl Into<String>,
        composition: Composition,
    ) -> Result<(), Error> {
        let name = name.into();
        composition.check().map_err(|reason| Error::Composition { name: name.clone(), reason })?;
        self.replace(name, Some(Registered::Composition(Arc::new(composition))));
        Ok(())
    }

    /// Removes what has this name, and returns whether anything had. Its running calls go on.
    pub fn unregister(&self, name: &str) -> bool {
        self.replace(name.into(), None)
    }

    fn replace(&self, name: String, new: Option<Registered>) -> bool {
        let old = match new {
            Some(new) => lock(&self.0.registry).insert(name, new),
            None => lock(&self.0.registry).remove(&name),
        };
        if let Some(Registered::Function(entry)) = &old {
            self.0.lru.remove(entry);
        }
        old.is_some()
    }

    /// Calls a function or a composition. The timeout runs from now, and includes any wait
    /// for a worker or for descriptors. Dropping the future stops the call.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] at once if the queue is full, [`Error::Unregistered`], and those of
    /// [`Function::invoke`]. A timeout is an [`Error::Ended`], wherever it strikes.
    ///
    /// # Panics
    ///
    /// If this is not awaited in a tokio runtime with time enabled. It passes on the panic
    /// of your own code.
    pub fn invoke<I: Into<Vec<Set>>>(
        &self,
        name: &str,
        inputs: I,
        timeout: Duration,
    ) -> impl Future<Output = Result<Vec<Set>, Error>> + Send + use<I> {
        let this = self.clone();
        let name = name.to_owned();
        let inputs = inputs.into();
        let deadline = Instant::now().checked_add(timeout);
        let admitted = self.find(&name).and_then(|found| {
            Ok((found, Arc::clone(&self.0.room).try_acquire_owned().map_err(|_| Error::Busy)?))
        });
        async move {
            let (found, _permit) = admitted?;
            let call = async {
                match found {
                    Registered::Function(entry) => this.run(entry, inputs, deadline).await,
                    Registered::Composition(it) => it.run(&name, &this, inputs, deadline).await,
                }
            };
            match deadline {
                Some(time) => {
                    tokio::time::timeout_at(time.into(), call).await.map_err(|_| timed_out())?
                }
                None => call.await,
            }
        }
    }

    fn find(&self, name: &str) -> Result<Registered, Error> {
        let found = lock(&self.0.registry).get(name).cloned();
        found.ok_or_else(|| Error::Unregistered { name: name.into() })
    }

    pub(super) fn options(&self) -> &DispatcherBuilder {
        &self.0.options
    }

    /// Calls a function as a step of a composition. This takes no permit, since the composition
    /// holds one.
    pub(super) async fn step(
        &self,
        name: &str,
        inputs: Vec<Set>,
        deadline: Option<Instant>,
    ) -> Result<Vec<Set>, Error> {
        match self.find(name)? {
            Registered::Function(entry) => self.run(entry, inputs, deadline).await,
            Registered::Composition(_) => {
                let reason = "it cannot be a step of another".into();
                Err(Error::Composition { name: name.into(), reason })
            }
        }
    }

    /// Queues a call for a worker, and waits for its result.
    async fn run(
        &self,
        entry: Arc<Entry>,
        inputs: Vec<Set>,
        deadline: Option<Instant>,
    ) -> Result<Vec<Set>, Error> {
        let lru = Arc::clone(&self.0.lru);
        let (job, work) = Job::new(move |caller| {
            let function = lru.get(&entry)?;
            // The guest gets a timeout of its own, in case nobody polls the future.
            match deadline.map(|time| time.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => Err(timed_out()),
                left => function.invoke_within(&inputs, left, caller),
            }
        });
        let _ticket = self.0.queue.push(Box::new(work));
        job.await
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatcher").field("options", self.options()).finish_non_exhaustive()
    }
}
