//! The handles of each component instance. [`thinwall_abi::component`] describes these functions.

use alloc::vec::Vec;
use core::cell::RefCell;

use thinwall_abi::component::WasiResource;
use thinwall_wasi_common::snapshot::{Reader, Writer};
use thinwall_wasi_common::sys::runtime::Global;

use super::slab::Slab;

static HANDLES: Global<RefCell<Handles>> =
    Global::new(RefCell::new(Handles { tables: Vec::new(), calls: Vec::new(), lent: Vec::new() }));

struct Handles {
    /// By instance.
    tables: Vec<Slab<Handle>>,
    /// The calls that pass borrows and have not ended, with the innermost last.
    calls: Vec<Call>,
    /// The instance and the number of each handle that those calls have borrowed.
    lent: Vec<(u32, u32)>,
}

#[derive(Clone, Copy)]
struct Handle {
    ty: u32,
    rep: u32,
    /// How often it is in [`Handles::lent`].
    loans: u32,
    /// For a borrow, its place in [`Handles::calls`].
    call: Option<usize>,
}

struct Call {
    /// The length of [`Handles::lent`] when it began.
    earlier_loans: usize,
    /// How many of its borrowing handles have not been dropped.
    borrows: u32,
}

impl Handles {
    #[inline(always)]
    fn get(&mut self, instance: u32, ty: u32, number: u32) -> &mut Handle {
        match self.tables.get_mut(instance as usize).and_then(|table| table.get(number)) {
            Some(handle) if handle.ty == ty => handle,
            found => bad_handle(number, found.map(|handle| handle.ty), ty),
        }
    }

    fn insert(&mut self, instance: u32, handle: Handle) -> u32 {
        while self.tables.len() <= instance as usize {
            self.tables.push(Slab::new());
        }
        self.tables[instance as usize].insert(handle)
    }

    fn remove(&mut self, instance: u32, ty: u32, number: u32) -> Handle {
        let handle = *self.get(instance, ty, number);
        if handle.loans > 0 {
            trap!("handle {number} cannot be dropped or given away while it is borrowed")
        }
        self.tables[instance as usize].remove(number);
        handle
    }
}

#[cold]
#[inline(never)]
fn bad_handle(number: u32, found: Option<u32>, expected: u32) -> ! {
    let expected = type_name(expected);
    match found.map(type_name) {
        None => trap!("unknown handle {number}, where the type must be {expected}"),
        Some(found) if found == expected => trap!("handle {number} has the wrong type of resource"),
        Some(found) => trap!("handle {number} has the wrong type: {found}, and not {expected}"),
    }
}

pub(super) fn type_name(ty: u32) -> &'static str {
    WasiResource::NAMES.get(ty as usize).map_or("a resource outside WASI", |(_, name)| name)
}

#[inline(never)]
pub(crate) fn insert(instance: u32, ty: u32, rep: u32) -> u32 {
    HANDLES.borrow_mut().insert(instance, Handle { ty, rep, loans: 0, call: None })
}

pub(crate) fn take(instance: u32, ty: u32, number: u32) -> u32 {
    match HANDLES.borrow_mut().remove(instance, ty, number) {
        Handle { rep, call: None, .. } => rep,
        _ => trap!("handle {number} is only borrowed, so it cannot be given away"),
    }
}

#[inline]
pub(crate) fn rep(instance: u32, ty: u32, number: u32) -> u32 {
    HANDLES.borrow_mut().get(instance, ty, number).rep
}

pub(crate) fn drop(instance: u32, ty: u32, number: u32) -> u64 {
    let mut handles = HANDLES.borrow_mut();
    let handle = handles.remove(instance, ty, number);
    let Some(call) = handle.call else { return handle.rep.into() };
    handles.calls[call].borrows -= 1;
    u64::MAX
}

pub(crate) fn enter() {
    let Handles { calls, lent, .. } = &mut *HANDLES.borrow_mut();
    calls.push(Call { earlier_loans: lent.len(), borrows: 0 });
}

pub(crate) fn lend(instance: u32, ty: u32, number: u32) -> u32 {
    let mut handles = HANDLES.borrow_mut();
    handles.lent.push((instance, number));
    let handle = handles.get(instance, ty, number);
    handle.loans += 1;
    handle.rep
}

pub(crate) fn borrow(instance: u32, ty: u32, rep: u32) -> u32 {
    let mut handles = HANDLES.borrow_mut();
    let Some(call) = handles.calls.last_mut() else { trap!("a borrow was made outside any call") };
    call.borrows += 1;
    let call = Some(handles.calls.len() - 1);
    handles.insert(instance, Handle { ty, rep, loans: 0, call })
}

pub(crate) fn leave() {
    let Handles { tables, calls, lent } = &mut *HANDLES.borrow_mut();
    let Some(Call { earlier_loans, borrows: 0 }) = calls.pop() else {
        trap!("a call returned without dropping all the handles that it had borrowed")
    };
    for (instance, number) in lent.drain(earlier_loans..) {
        if let Some(handle) = tables[instance as usize].get(number) {
            handle.loans -= 1;
        }
    }
}

/// Writes the fields of [`Handles`] and of their items, in order.
pub(crate) fn save(to: &mut Writer) {
    let Handles { tables, calls, lent } = &*HANDLES.borrow();
    to.list(tables, |to, table| {
        table.save(to, |to, _, &Handle { ty, rep, loans, call }| {
            [ty, rep, loans].into_iter().for_each(|number| to.number(number));
            to.optional(call, Writer::number);
        });
    });
    to.list(calls, |to, call| {
        to.number(call.earlier_loans);
        to.number(call.borrows);
    });
    to.list(lent, |to, &(instance, number)| {
        to.number(instance);
        to.number(number);
    });
}

pub(crate) fn restore(from: &mut Reader) {
    let handle = |from: &mut Reader| Handle {
        ty: from.number(),
        rep: from.number(),
        loans: from.number(),
        call: from.optional(Reader::number),
    };
    HANDLES.replace(Handles {
        tables: from.list(|from| Slab::restore(from, handle)),
        calls: from.list(|from| Call { earlier_loans: from.number(), borrows: from.number() }),
        lent: from.list(|from| (from.number(), from.number())),
    });
}
