//! WASI's resources, by the representations that handles hold.

use alloc::rc::Rc;
use core::cell::{RefCell, RefMut};

use thinwall_abi::component::WasiResource;
use thinwall_wasi_common::sys::runtime::Global;

use super::lift::Lift;
use super::lower::Flat;
use super::slab::Slab;
use super::{CALLER, handles};
use crate::filesystem::{File, Listing};
use crate::io::{InputStream, OutputStream, Pollable};
use crate::sockets::{Addresses, IncomingDatagrams, OutgoingDatagrams, TcpSocket, UdpSocket};

/// A type of resource whose state does not fit in a representation.
pub(crate) trait Resource: Sized + 'static {
    const TYPE: WasiResource;

    fn all() -> RefMut<'static, Slab<Rc<Self>>>;
}

macro_rules! resources {
    ($($type:ident = $variant:ident,)*) => {$(
        impl Resource for $type {
            const TYPE: WasiResource = WasiResource::$variant;

            #[inline(always)]
            fn all() -> RefMut<'static, Slab<Rc<Self>>> {
                static ALL: Global<RefCell<Slab<Rc<$type>>>> = Global::new(RefCell::new(Slab::new()));
                ALL.borrow_mut()
            }
        }
    )*};
}

resources! {
    Pollable = Pollable,
    InputStream = InputStream,
    OutputStream = OutputStream,
    File = Descriptor,
    Listing = DirectoryEntryStream,
    Addresses = ResolveAddressStream,
    TcpSocket = TcpSocket,
    UdpSocket = UdpSocket,
    IncomingDatagrams = IncomingDatagramStream,
    OutgoingDatagrams = OutgoingDatagramStream,
}

/// A new handle of the caller's.
pub(crate) fn new_handle(ty: WasiResource, rep: u32) -> u32 {
    handles::insert(CALLER.get().instance, ty as u32, rep)
}

/// The representation in one of the caller's handles.
#[inline(never)]
pub(crate) fn rep(ty: WasiResource, handle: u32) -> u32 {
    handles::rep(CALLER.get().instance, ty as u32, handle)
}

/// A `borrow`.
impl<T: Resource> Lift<u32> for Rc<T> {
    #[inline]
    fn lift(handle: u32) -> Self {
        let rep = rep(T::TYPE, handle);
        Self::clone(T::all().get(rep).unwrap_or_else(|| unknown(T::TYPE)))
    }
}

/// An `own`.
impl<T: Resource> Flat for Rc<T> {
    fn flat(self) -> u32 {
        new_handle(T::TYPE, T::all().insert(self))
    }
}

/// Drops a resource that others may go on using, as a file's streams do.
pub(crate) fn release<T: Resource>(rep: u32) -> Rc<T> {
    T::all().remove(rep).unwrap_or_else(|| unknown(T::TYPE))
}

/// Drops a resource. Traps if it has children.
pub(crate) fn drop<T: Resource>(rep: u32) -> Rc<T> {
    let resource = release(rep);
    if Rc::strong_count(&resource) > 1 {
        has_children(T::TYPE)
    }
    resource
}

/// Drops a resource that has no state but its representation.
pub(crate) fn forget(_rep: u32) {}

#[cold]
#[inline(never)]
fn has_children(ty: WasiResource) -> ! {
    let name = handles::type_name(ty as u32);
    trap!(
        "the guest dropped a resource ({name}) that has children: drop its pollables and streams first"
    )
}

#[cold]
#[inline(never)]
fn unknown(ty: WasiResource) -> ! {
    trap!("the guest used a resource ({}) that has been dropped", handles::type_name(ty as u32))
}
