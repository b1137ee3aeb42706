//! The guest's resources and handles in a [snapshot](thinwall_wasi_common::snapshot).
//!
//! The state is the descriptors, the input streams, the output streams, the listings and the
//! pollables, each as a [slab](crate::canon::slab); then the handles, and whose calls are being answered.
#![expect(unsafe_code, reason = "names the exports")]

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use thinwall_wasi_common::Address;
use thinwall_wasi_common::snapshot::{self, Reader, Writer, damaged};
use thinwall_wasi_common::sys::runtime::Global;

use crate::canon::resources::Resource;
use crate::canon::slab::Slab;
use crate::canon::{self, handles};
use crate::filesystem::{File, Listing};
use crate::io::{InputStream, OutputStream, Pollable, input};
use crate::sockets::{Addresses, TcpSocket, UdpSocket};

/// A resource that a snapshot can hold.
pub(crate) trait Saved: Resource {
    fn save(this: &Rc<Self>, to: &mut Writer);

    fn restore(from: &mut Reader) -> Rc<Self>;
}

/// The number by which the state refers to a resource that others share.
#[derive(Default)]
pub(crate) struct Id(pub(crate) Cell<u32>);

/// The files that have been saved or restored so far.
static FILES: Global<RefCell<Vec<Rc<File>>>> = Global::new(RefCell::new(Vec::new()));

/// A file is written in full the first time. After that it is its place among those.
impl Saved for File {
    fn save(this: &Rc<Self>, to: &mut Writer) {
        let mut files = FILES.borrow_mut();
        let place = this.id.0.get();
        let is_known = files.get(place as usize).is_some_and(|file| Rc::ptr_eq(file, this));
        to.optional(is_known.then_some(place), Writer::number);
        if !is_known {
            this.id.0.set(files.len().try_into().unwrap_or(u32::MAX));
            files.push(Rc::clone(this));
            this.describe(to);
        }
    }

    fn restore(from: &mut Reader) -> Rc<Self> {
        let mut files = FILES.borrow_mut();
        let place = from.optional(Reader::number).unwrap_or_else(|| {
            files.push(Rc::new(Self::open_again(from)));
            files.len() - 1
        });
        files.get(place).cloned().unwrap_or_else(|| damaged())
    }
}

/// The resource with the representation that comes next, which has been restored already.
pub(crate) fn parent<T: Resource>(from: &mut Reader) -> Rc<T> {
    T::all().get(from.number()).cloned().unwrap_or_else(|| damaged())
}

fn save_all<T: Saved>(to: &mut Writer, note: impl Fn(&T, u32)) {
    T::all().save(to, |to, rep, resource| {
        note(resource, rep);
        T::save(resource, to);
    });
}

fn restore_all<T: Saved>(from: &mut Reader) {
    *T::all() = Slab::restore(from, T::restore);
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_pause() {
    input::pause_at_standard_input();
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_save() -> u64 {
    snapshot::save(|to| {
        if !(TcpSocket::all().is_empty() && UdpSocket::all().is_empty()) {
            return to.refuse(&"a socket open");
        } else if !Addresses::all().is_empty() {
            return to.refuse(&"the lookup of a name open");
        }
        save_all::<File>(to, |_, _| {});
        save_all::<InputStream>(to, |stream, rep| stream.id.0.set(rep));
        save_all::<OutputStream>(to, |stream, rep| stream.id.0.set(rep));
        save_all::<Listing>(to, |_, _| {});
        save_all::<Pollable>(to, |_, _| {});
        handles::save(to);
        canon::save_caller(to);
        FILES.take();
    })
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_make_room(len: usize) -> Address {
    snapshot::make_room(len)
}

#[unsafe(no_mangle)]
extern "C" fn snapshot_restore() {
    snapshot::restore(|from| {
        restore_all::<File>(from);
        restore_all::<InputStream>(from);
        restore_all::<OutputStream>(from);
        restore_all::<Listing>(from);
        restore_all::<Pollable>(from);
        handles::restore(from);
        canon::restore_caller(from);
        FILES.take();
    });
}
