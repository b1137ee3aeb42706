//! The steps of a call into a component, and of a call out of it.
#![expect(clippy::cast_possible_truncation, reason = "the ABI ignores the upper bits of an `i32`")]

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, Result};
use super::layout::{Kind, Layout, Layouts, MOST_FLAT, Place, Signature};
use super::read::{Handles, Reader, check_range};
use super::resources::Hold;
use super::write::{Target, Writer};
use super::{Guest, Resource};
use crate::names::RESOURCE_DROP;
use crate::world::{self, Context, Function, World};
use crate::{exports, names};

/// A world with the layouts of its functions, which makes and answers their calls.
#[derive(Debug)]
pub struct Abi {
    world: Arc<World>,
    imports: Vec<Signature>,
    exports: Vec<Signature>,
    /// See [`find_import`](Self::find_import).
    by_name: OnceLock<HashMap<(String, String), usize>>,
}

/// An export of a fused module. See [`exports`].
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are named after the exports")]
pub enum Callee {
    Alloc,
    Context,
    Insert,
    Take,
    Rep,
    Enter,
    Borrow,
    Leave,
    /// With an index into [`World::resources`].
    Destructor(u32),
    /// With an index into [`World::exports`].
    Function(usize),
    /// Likewise. To call one that is missing does nothing.
    PostReturn(usize),
}

impl Callee {
    /// A small number that no other has.
    #[inline]
    pub fn number(self) -> usize {
        match self {
            Self::Alloc => 0,
            Self::Context => 1,
            Self::Insert => 2,
            Self::Take => 3,
            Self::Rep => 4,
            Self::Enter => 5,
            Self::Borrow => 6,
            Self::Leave => 7,
            Self::Destructor(index) => 8 + 3 * index as usize,
            Self::Function(index) => 9 + 3 * index,
            Self::PostReturn(index) => 10 + 3 * index,
        }
    }

    /// The name under which it is exported.
    pub fn name(self, world: &World) -> String {
        match self {
            Self::Alloc => exports::ALLOC_IN.into(),
            Self::Context => exports::CONTEXT.into(),
            Self::Destructor(resource) => exports::destructor(resource),
            Self::Function(index) => world.exports[index].core_name(),
            Self::PostReturn(index) => world.exports[index].post_return(),
            on_handles => exports::canon(&format!("{on_handles:?}").to_lowercase()),
        }
    }
}

/// Where the values of a call lie.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) world: &'a World,
    pub(super) context_index: u32,
    pub(super) context: &'a Context,
}

/// A call of an import, whose parameters have been read.
pub struct ImportCall<'a> {
    site: Site<'a>,
    result: &'a Layout,
    /// Where the result goes, if it needs more than one core value.
    address: u64,
    began: usize,
}

impl Abi {
    /// Lays out the functions of a world that has been [decoded](World::decode).
    pub fn new(world: Arc<World>) -> Self {
        let layouts = Layouts::new(&world);
        let all =
            |functions: &[Function]| functions.iter().map(|it| layouts.signature(it)).collect();
        Self {
            imports: all(&world.imports),
            exports: all(&world.exports),
            world,
            by_name: OnceLock::new(),
        }
    }

    /// The types that it was made from.
    pub fn world(&self) -> &Arc<World> {
        &self.world
    }

    /// The index of the export that is written so. The error lists what there is.
    pub fn find_export(&self, written: &str) -> Result<usize, String> {
        let exports = self.world.exports.iter().enumerate();
        names::find(exports.map(|(index, it)| (index, &*it.interface, &*it.name)), written)
    }

    /// The index of the function that the fused module imports under these names. For a destructor,
    /// it is the number of the resource.
    pub fn find_import(&self, interface: &str, name: &str) -> Option<usize> {
        let by_name = self.by_name.get_or_init(|| {
            let World { imports, resources, .. } = &*self.world;
            let functions =
                imports.iter().map(|it| (it.interface.clone(), it.name.clone())).zip(0..);
            let destructors = resources.iter().zip(0..).filter(|(it, _)| it.owner.is_none());
            let key = |it: &world::Resource| {
                (it.interface.clone(), format!("{RESOURCE_DROP}{}", it.name))
            };
            let functions = functions.filter(|((_, name), _)| !name.starts_with(RESOURCE_DROP));
            functions.chain(destructors.map(|(it, number)| (key(it), number))).collect()
        });
        by_name.get(&(interface.into(), name.into())).copied()
    }

    /// Calls the export with this index.
    #[inline]
    pub fn call<P: Serialize, R: DeserializeOwned>(
        &self,
        guest: &mut dyn Guest,
        export: usize,
        params: &P,
    ) -> Result<R> {
        let Signature { params: layout, result } = &self.exports[export];
        let began =
            (layout.has_handles || result.has_handles).then(|| guest.resources().begin_call());
        let value = self.make_call(guest, export, params);
        began.inspect(|&began| guest.resources().end_call(began));
        value
    }

    #[inline]
    fn make_call<P: Serialize, R: DeserializeOwned>(
        &self,
        guest: &mut dyn Guest,
        export: usize,
        params: &P,
    ) -> Result<R> {
        let function = &self.world.exports[export];
        let Signature { params: layout, result } = &self.exports[export];
        let site = self.site(function.context.unwrap_or_default())?;
        let is_flat = layout.flat <= MOST_FLAT;
        let mut writer = Writer::new(guest, site);
        let place = |writer: &mut Writer<'_>| {
            let address =
                (!is_flat).then(|| writer.alloc(layout.size, layout.align)).transpose()?;
            address.inspect(|&address| writer.flat[0] = address as u64);
            Ok(address.map_or(Place::Flat(0), Place::Memory))
        };
        lower(&mut writer, layout, !is_flat, place, params)
            .map_err(|error| error.in_params(&self.world, function))?;

        let args = &writer.flat[..if is_flat { layout.flat } else { 1 }];
        let returned = [writer.guest.call(Callee::Function(export), args)?];
        if writer.has_lent {
            guest.call(Callee::Leave, &[])?;
        }
        let handles = Handles::default();
        let value = lift(guest, site, (result, 1), &returned, &handles);
        if !value.as_ref().is_err_and(Error::is_trap) {
            guest.call(Callee::PostReturn(export), &returned[..result.flat.min(1)])?;
            drop_unwanted(guest, handles, value.is_ok())?;
        }
        value.map_err(|error| error.in_result(&self.world, result))
    }

    /// How many core parameters and results the import with this index has.
    pub fn import_arity(&self, import: usize) -> (usize, usize) {
        let Signature { params, result } = &self.imports[import];
        let count = if params.flat <= MOST_FLAT { params.flat } else { 1 };
        (count + usize::from(result.flat > 1), usize::from(result.flat == 1))
    }

    /// Reads the parameters of the import with this index, from as many core values as it
    /// [has](Self::import_arity).
    #[inline]
    pub fn receive<P: DeserializeOwned>(
        &self,
        guest: &mut dyn Guest,
        import: usize,
        args: &[u64],
    ) -> Result<(P, ImportCall<'_>)> {
        let function = &self.world.imports[import];
        let Signature { params, result } = &self.imports[import];
        let site = self.site(match function.context {
            Some(context) => context,
            None => guest.call(Callee::Context, &[])? as u32,
        })?;
        let began = guest.resources().begin_call();
        let handles = Handles::default();
        let value = lift(guest, site, (params, MOST_FLAT), args, &handles)
            .map_err(|error| error.in_params(&self.world, function))?;
        drop_unwanted(guest, handles, true)?;
        let address = args.last().copied().unwrap_or_default();
        Ok((value, ImportCall { site, result, address, began }))
    }

    pub(super) fn import_result(&self, import: usize) -> &Layout {
        &self.imports[import].result
    }

    #[inline]
    fn site(&self, context_index: u32) -> Result<Site<'_>> {
        let context = self.world.contexts.get(context_index as usize);
        let context = context.ok_or_else(|| Error::trap("the call has no canonical options"))?;
        Ok(Site { world: &self.world, context_index, context })
    }
}

impl ImportCall<'_> {
    /// Gives the guest its result. Returns the core result, if the import has one.
    #[inline]
    pub fn reply<R: Serialize>(self, guest: &mut dyn Guest, value: &R) -> Result<u64> {
        let Self { site, result, address, began } = self;
        let mut writer = Writer::new(guest, site);
        let place = |writer: &mut Writer<'_>| match result.flat {
            ..=1 => Ok(Place::Flat(0)),
            _ => check_range(address, result.size, result.align, writer.memory().len())
                .map(|range| Place::Memory(range.start)),
        };
        lower(&mut writer, result, false, place, value)
            .map_err(|error| error.in_result(site.world, result))?;
        writer.guest.resources().end_call(began);
        Ok(writer.flat[0])
    }
}

/// Writes a value at the place that `place` gives, which `allocates` or not.
#[inline]
fn lower<'a, T: Serialize>(
    writer: &mut Writer<'a>,
    layout: &'a Layout,
    allocates: bool,
    place: impl FnOnce(&mut Writer<'a>) -> Result<Place>,
    value: &T,
) -> Result<()> {
    let rehearses = allocates || layout.has_pointers || layout.has_handles;
    if rehearses {
        writer.is_rehearsal = true;
        value.serialize(Target { writer, layout, place: Place::Memory(0) })?;
        writer.is_rehearsal = false;
    }
    let place = place(writer)?;
    let written = value.serialize(Target { writer, layout, place });
    written.map_err(|error| if rehearses { error.into_trap() } else { error })
}

/// Reads a value, which is in memory if it has more than `most_flat` core values. Its handles are
/// moved or lent to the embedder first, since the memory cannot be borrowed across a call.
#[inline]
fn lift<T: DeserializeOwned>(
    guest: &mut dyn Guest,
    site: Site<'_>,
    (layout, most_flat): (&Layout, usize),
    flat: &[u64],
    handles: &Handles,
) -> Result<T> {
    let &Context { instance, memory, encoding } = site.context;
    let check = |guest: &mut dyn Guest, collects| {
        let reader = Reader::new(guest.memory(memory), flat, encoding, handles);
        reader.root(layout, most_flat)?.check(collects)
    };
    if layout.has_handles {
        check(guest, true)?;
        take_handles(guest, instance, handles)?;
    }
    let reader = Reader::new(guest.memory(memory), flat, encoding, handles);
    match T::deserialize(reader.root(layout, most_flat)?) {
        // A bad value traps, whatever the Rust type.
        Err(error) if !error.is_trap() => check(guest, false).and(Err(error)),
        value => value,
    }
}

fn take_handles(guest: &mut dyn Guest, instance: u32, handles: &Handles) -> Result<()> {
    for (&number, handle) in handles.borrow_mut().iter_mut() {
        let (callee, ty, hold) = match handle.kind {
            Kind::Own(ty) => (Callee::Take, ty, Hold::Owned),
            Kind::Borrow(ty) => (Callee::Rep, ty, Hold::Borrowed),
            _ => unreachable!("only these are noted"),
        };
        let rep = guest.call(callee, &[instance, ty, number].map(u64::from))? as u32;
        handle.resource = Some(guest.resources().hold(ty, rep, hold).map_err(Error::trap)?);
    }
    Ok(())
}

/// Destroys the resources that a value has given to the embedder, who will never see them.
#[inline]
fn drop_unwanted(guest: &mut dyn Guest, handles: Handles, has_value: bool) -> Result<()> {
    let handles = handles.into_inner();
    if handles.is_empty() {
        return Ok(());
    }
    let unwanted = handles
        .into_values()
        .filter(|it| matches!(it.kind, Kind::Own(_)) && !(has_value && it.is_kept));
    unwanted
        .filter_map(|handle| handle.resource)
        .try_for_each(|resource| drop_resource(guest, resource, false))
}

/// Ends a resource that the embedder owns, and runs its destructor. If `is_in_import`, that cannot
/// be the guest's own code.
pub fn drop_resource(guest: &mut dyn Guest, resource: Resource, is_in_import: bool) -> Result<()> {
    if is_in_import && guest.resources().is_guests(resource) {
        return Err(Error::mismatch(
            "a resource that the guest defines can be dropped only between its calls",
        ));
    }
    let held = guest.resources().release(resource).map_err(Error::mismatch)?;
    guest.call(Callee::Destructor(held.ty), &[held.rep.into()]).map(drop)
}
