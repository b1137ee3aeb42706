//! What a host tells the process that it has started. Both are the same program,
//! so the format never has to be kept.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use thinwall_kernel::limits::Limits;

use crate::RuntimeBuilder;

#[derive(Default)]
pub(crate) struct Request {
    pub(crate) runtime: RuntimeBuilder,
    /// The first is the program's name.
    pub(crate) args: Vec<OsString>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) limits: Limits,
    /// The guest's numbers for the descriptors that follow.
    pub(crate) numbers: Vec<u16>,
    /// How many files of counters follow.
    pub(crate) counters: usize,
}

impl Request {
    /// Strings that each end in a NUL, which none of them can contain. A list has its length first.
    pub(super) fn encode(&self) -> Vec<u8> {
        fn list<T: AsRef<OsStr>>(bytes: &mut Vec<u8>, items: impl IntoIterator<Item = T>) {
            let items: Vec<_> = items.into_iter().collect();
            bytes.extend(format!("{}\0", items.len()).bytes());
            items.iter().for_each(|item| bytes.extend(item.as_ref().as_bytes().iter().chain(&[0])));
        }

        let RuntimeBuilder { bounds, pool_size, switches, sizes, cache_dir } = &self.runtime;
        let mut bytes = Vec::new();
        list(&mut bytes, [bounds].map(ToString::to_string));
        list(&mut bytes, pool_size.map(|size| size.to_string()));
        list(&mut bytes, switches.to_array().map(|switch| switch.to_string()));
        list(
            &mut bytes,
            cache_dir.iter().filter_map(|directory| std::path::absolute(directory).ok()),
        );
        list(&mut bytes, [sizes.stack.to_string()]);
        list(&mut bytes, [sizes.module.to_string()]);
        list(&mut bytes, [sizes.compile_cost.to_string()]);
        list(&mut bytes, &self.args);
        list(&mut bytes, self.environment.keys());
        list(&mut bytes, self.environment.values());
        list(&mut bytes, &self.directory);
        list(&mut bytes, self.limits.memory.map(|limit| limit.to_string()));
        list(&mut bytes, self.limits.gc_heap.map(|limit| limit.to_string()));
        list(&mut bytes, self.limits.descriptors.map(|limit| limit.to_string()));
        list(&mut bytes, [self.limits.threads.to_string()]);
        list(&mut bytes, self.numbers.iter().map(u16::to_string));
        list(&mut bytes, [self.counters.to_string()]);
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        fn parsed<T: FromStr>(list: Vec<OsString>) -> Option<Vec<T>> {
            list.iter().map(|item| item.to_str()?.parse().ok()).collect()
        }

        let mut strings = bytes.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let mut list = || -> Option<Vec<OsString>> {
            let len = strings.next()?.to_str()?.parse().ok()?;
            Some(strings.by_ref().take(len).map(Into::into).collect())
        };
        let mut runtime = RuntimeBuilder {
            bounds: parsed(list()?)?.pop()?,
            pool_size: parsed(list()?)?.pop(),
            switches: <[bool; _]>::try_from(parsed(list()?)?).ok()?.into(),
            cache_dir: list()?.pop().map(Into::into),
            ..RuntimeBuilder::default()
        };
        runtime.max_stack(parsed(list()?)?.pop()?).max_module_size(parsed(list()?)?.pop()?);
        runtime.max_compile_cost(parsed(list()?)?.pop()?);
        Some(Self {
            runtime,
            args: list()?,
            environment: list()?.into_iter().zip(list()?).collect(),
            directory: list()?.pop().map(Into::into),
            limits: Limits {
                memory: parsed(list()?)?.pop(),
                gc_heap: parsed(list()?)?.pop(),
                descriptors: parsed(list()?)?.pop(),
                threads: parsed(list()?)?.pop()?,
                ..Limits::default()
            },
            numbers: parsed(list()?)?,
            counters: parsed(list()?)?.pop()?,
        })
    }
}
