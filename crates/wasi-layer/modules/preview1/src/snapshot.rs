//! The guest's descriptors in a [snapshot](thinwall_wasi_common::snapshot).
//!
//! The state is a list of the numbers up to the highest that has been used, each of which may be
//! absent. A descriptor is its rights, those that it passes on, its flags, and then either the number
//! that the host gave it under, or how to open its file again.
#![expect(unsafe_code, reason = "names the exports")]

use alloc::vec::Vec;

use thinwall_wasi_common::snapshot::{self, HALF_READ, Reader, Writer, missing_mount};
use thinwall_wasi_common::trap;

use crate::descriptor::{Descriptor, Origin};
use crate::state::{State, with_state};
use crate::sys::linux;
use crate::table::Table;
use crate::wasi::{fd_flags, rights};
use crate::{Address, Result};

#[unsafe(no_mangle)]
extern "C" fn snapshot_pause() {
    or_trap(with_state(|state| {
        for file in state.table.entries().iter_mut().flatten() {
            file.pauses = matches!(file.origin, Origin::Stream) && file.linux == 0;
        }
        Ok(())
    }));
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_save() -> u64 {
    snapshot::save(|to| {
        or_trap(with_state(|state| {
            save(state, to);
            Ok(())
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_make_room(len: usize) -> Address {
    snapshot::make_room(len)
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_restore() {
    snapshot::restore(|from| {
        or_trap(with_state(|state| {
            restore(state, from);
            Ok(())
        }))
    });
}

fn or_trap(outcome: Result) {
    outcome.unwrap_or_else(|errno| trap!("WASI cannot reach its state: {errno}"));
}

fn save(State { table, settings, listing, .. }: &mut State, to: &mut Writer) {
    to.list(table.entries(), |to, entry| {
        to.optional(entry.as_ref(), |to, file| {
            [file.rights, file.inheriting, file.flags.into()]
                .into_iter()
                .for_each(|it| to.number(it));
            let is_given =
                matches!(file.origin, Origin::Stream | Origin::Listener | Origin::Preopen { .. });
            to.optional(is_given.then_some(file.linux), Writer::number);
            if file.is_known_socket() && !is_given {
                to.refuse(&"a socket open");
            } else if listing.is_unfinished(file.linux) {
                to.refuse(&HALF_READ);
            } else if !is_given {
                to.file(file.linux, settings);
            }
        });
    });
}

fn restore(State { table, settings, .. }: &mut State, from: &mut Reader) {
    let mut given = Vec::from_iter(Descriptor::given(settings).map(Some));
    let mut vacancies = settings.max_descriptors.saturating_sub(given.len());
    let mut read = |from: &mut Reader| {
        let (rights, inheriting, flags): (u64, u64, u32) =
            (from.number(), from.number(), from.number());
        let mut file = match from.optional(Reader::number::<usize>) {
            Some(number) => {
                given.get_mut(number).and_then(Option::take).unwrap_or_else(|| missing_mount())
            }
            None => {
                let linux = from.file(settings, |open| {
                    vacancies = vacancies.checked_sub(1).ok_or(thinwall_abi::Errno::EMFILE)?;
                    open()
                });
                let mut file = Descriptor::new(linux, Origin::Other, rights::OF_MOUNTS);
                (file.inheriting, file.flags) = (rights::OF_MOUNTS, flags);
                file
            }
        };
        // A stream's other flags are those of the host's file, which this run may not share.
        file.flags |= flags & fd_flags::NONBLOCK;
        file.rights &= rights;
        file.inheriting &= inheriting;
        file
    };
    *table = Table::with_entries(from.list(|from| from.optional(&mut read)), settings);
    given.into_iter().flatten().for_each(|closed| _ = linux::close(closed.linux));
}
