//! What users rely on without any signature saying so.

use std::error::Error;
use std::fmt::Debug;

use thinwall::functions::{Composition, Dispatcher, Function, Set};
use thinwall::layers::{Faults, Policy, Profile, Trace};
use thinwall::*;

fn shared<T: Clone + Debug + Send + Sync + 'static>() {}

fn sent<T: Debug + Send + 'static>() {}

fn borrowed<T: Sync>() {}

fn error<T: Error + Send + Sync + 'static>() {}

/// The compiler is the judge of this.
const _: fn() = || {
    shared::<(Runtime, RuntimeBuilder, Program, Command, Stdio, Mount, Tar, WasmLayer, Target)>();
    shared::<(
        Output,
        ExitStatus,
        Usage,
        KillHandle,
        Inspection,
        Function,
        Set,
        Dispatcher,
        Composition,
    )>();
    shared::<(Policy, Faults, Trace, Profile, memory::Memories, memory::Prepared, wasi::Wasi)>();
    sent::<(Child, AsyncChild, Instance, Scratch, kernel::Kernel, wasi::Context)>();
    borrowed::<Child>();
    [error::<thinwall::Error>, error::<Trap>, error::<Errno>, error::<kernel::Error>]
        .iter()
        .for_each(|it| it());
    [error::<layers::Error>, error::<memory::Error>, error::<rewrite::Error>]
        .iter()
        .for_each(|it| it());
};
