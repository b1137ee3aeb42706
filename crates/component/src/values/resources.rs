//! The resources that the embedder holds, and the values of those that it defines.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::names;
use crate::world::World;

/// The name by which serde's calls tell a [`Resource`] from a number.
pub(super) const SERDE_NAME: &str = "$thinwall::Resource";

/// The most resources that an instance can have the embedder hold, and the most that it can have it
/// define.
const MOST: usize = 1_000_000;

/// A handle to a resource of one instance, which stands for an `own` or a `borrow` in WIT.
///
/// It is only a name, so dropping it does nothing. It goes stale when it is passed as an `own`, when
/// its resource is dropped, or when the host function that has borrowed it returns. To use it then,
/// or with another instance, is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename = "$thinwall::Resource")]
pub struct Resource(pub(super) u64);

/// Why a [`Resource`] cannot be made or used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ResourceError(String);

#[doc(hidden)]
impl From<super::Error> for ResourceError {
    fn from(error: super::Error) -> Self {
        Self(error.to_string())
    }
}

type Result<T> = std::result::Result<T, ResourceError>;

/// What the embedder may do with a resource that it holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Owned,
    /// Owned, but the guest has borrowed it for a call.
    Lent,
    /// Owned, but about to be given to the guest.
    Promised,
    /// The guest's, until a host function returns.
    Borrowed,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) ty: u32,
    pub(super) rep: u32,
    hold: Hold,
}

struct Value {
    value: Box<dyn Any + Send>,
    /// The last handle by which the embedder has owned it. If that is stale, the guest owns it.
    owner: Resource,
}

/// The Rust values behind the resources that you define for one instance.
///
/// A value lives until you [remove](Self::remove) it, until the guest drops a handle that owns it,
/// or else as long as the instance.
#[derive(Default)]
pub struct Resources {
    world: Option<Arc<World>>,
    held: BTreeMap<Resource, Held>,
    /// By type and representation.
    values: BTreeMap<(u32, u32), Value>,
    last_rep: u32,
    /// Those that the calls in progress have made other than [owned](Hold::Owned), oldest first.
    in_calls: Vec<Resource>,
}

impl Resources {
    /// Makes a resource that you own, of the type that the component imports as `name` or as
    /// `interface#name`.
    ///
    /// # Errors
    ///
    /// If there is no such type, or the instance has a million resources already.
    pub fn insert(&mut self, name: &str, value: impl Any + Send) -> Result<Resource> {
        let types = self.world.iter().flat_map(|world| world.host_resources());
        let ty = names::find(types.map(|(ty, it)| (ty as usize, &*it.interface, &*it.name)), name)
            .map_err(|why| ResourceError(format!("cannot make a resource `{name}`: {why}")))?;
        self.define(ty.try_into().expect("it was a `u32`"), Box::new(value))
    }

    /// The value of a resource that you own or have borrowed.
    ///
    /// # Errors
    ///
    /// If the handle is stale or another instance's, or if the value is not a `T`.
    pub fn get<T: Any>(&mut self, resource: Resource) -> Result<&mut T> {
        let Held { ty, rep, .. } = self.find(resource)?;
        let value = self.values.get_mut(&(ty, rep)).and_then(|it| it.value.downcast_mut());
        value.ok_or_else(|| {
            let (name, expected) = (name_of(&self.world, ty), type_name::<T>());
            ResourceError(format!("this resource is a `{name}`, and holds no `{expected}`"))
        })
    }

    /// Ends a resource that you own, and returns its value. Its destructor does not run.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get), and if the resource is borrowed, by you or from you.
    pub fn remove<T: Any>(&mut self, resource: Resource) -> Result<T> {
        self.get::<T>(resource)?;
        let Held { ty, rep, .. } = self.release(resource)?;
        let value = self.values.remove(&(ty, rep)).and_then(|it| it.value.downcast().ok());
        Ok(*value.expect("it was there"))
    }

    /// An empty table for an instance of this world.
    #[doc(hidden)]
    pub fn new(world: Arc<World>) -> Self {
        Self { world: Some(world), ..Self::default() }
    }

    /// Takes the value of a resource that is being destroyed, unless the embedder still owns it.
    #[doc(hidden)]
    pub fn destroy(&mut self, ty: u32, rep: u32) -> Option<Box<dyn Any + Send>> {
        self.ownership(ty, rep).is_none().then(|| Some(self.values.remove(&(ty, rep))?.value))?
    }

    /// The name of a resource that the embedder defines and the guest owns, if there is one.
    #[doc(hidden)]
    pub fn owned_by_guest(&self) -> Option<String> {
        let (&(ty, _), _) =
            self.values.iter().find(|(_, it)| !self.held.contains_key(&it.owner))?;
        Some(name_of(&self.world, ty))
    }

    /// How the embedder holds a resource that it defines, if it owns that.
    fn ownership(&self, ty: u32, rep: u32) -> Option<Hold> {
        Some(self.held.get(&self.values.get(&(ty, rep))?.owner)?.hold)
    }

    pub(super) fn define(&mut self, ty: u32, value: Box<dyn Any + Send>) -> Result<Resource> {
        check_room(self.values.len())?;
        self.last_rep = self.last_rep.wrapping_add(1);
        while self.values.contains_key(&(ty, self.last_rep)) {
            self.last_rep = self.last_rep.wrapping_add(1);
        }
        let resource = self.hold(ty, self.last_rep, Hold::Owned)?;
        self.values.insert((ty, self.last_rep), Value { value, owner: resource });
        Ok(resource)
    }

    /// Makes a handle that no instance has had before.
    pub(super) fn hold(&mut self, ty: u32, rep: u32, hold: Hold) -> Result<Resource> {
        /// It starts far from any number that could be passed by mistake.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 50);

        check_room(self.held.len())?;
        // The code that passes a component's handles can be forged, as in a snapshot.
        if self.ownership(ty, rep).is_some_and(|it| (it, hold) != (Hold::Lent, Hold::Borrowed)) {
            return Err(ResourceError("the guest passed a resource that it does not have".into()));
        }
        let resource = Resource(NEXT.fetch_add(1, Ordering::Relaxed));
        if let (Hold::Owned, Some(value)) = (hold, self.values.get_mut(&(ty, rep))) {
            value.owner = resource;
        }
        self.held.insert(resource, Held { ty, rep, hold });
        self.in_calls.extend((hold != Hold::Owned).then_some(resource));
        Ok(resource)
    }

    /// Whether the guest defines this resource.
    pub(super) fn is_guests(&self, resource: Resource) -> bool {
        let found = self.world.as_ref().zip(self.held.get(&resource));
        found.is_some_and(|(world, held)| world.resources[held.ty as usize].owner.is_some())
    }

    fn find(&self, resource: Resource) -> Result<Held> {
        let stale = "this resource has been dropped or given away, was only borrowed, or is \
            another instance's";
        self.held.get(&resource).copied().ok_or_else(|| ResourceError(stale.into()))
    }

    /// Ends the handle of a resource that is owned, and not in use.
    pub(super) fn release(&mut self, resource: Resource) -> Result<Held> {
        let held = self.find(resource)?;
        held.check_is_free()?;
        self.held.remove(&resource);
        Ok(held)
    }

    /// Sets a resource of type `ty` aside as lent or as promised, until the call ends.
    pub(super) fn reserve(&mut self, resource: Resource, ty: u32, hold: Hold) -> Result<()> {
        let held = self.find(resource)?;
        if held.ty != ty {
            let name = name_of(&self.world, held.ty);
            return Err(ResourceError(format!("this resource is a `{name}`")));
        } else if hold == Hold::Lent && matches!(held.hold, Hold::Lent | Hold::Borrowed) {
            return Ok(());
        }
        held.check_is_free()?;
        self.held.insert(resource, Held { hold, ..held });
        self.in_calls.push(resource);
        Ok(())
    }

    /// The representation of a resource that is reserved just so. A promised one goes stale.
    pub(super) fn pass(&mut self, resource: Resource, ty: u32, hold: Hold) -> Option<u32> {
        let is_reserved = |it: Hold| it == hold || (it, hold) == (Hold::Borrowed, Hold::Lent);
        let held = *self.held.get(&resource).filter(|it| it.ty == ty && is_reserved(it.hold))?;
        if hold == Hold::Promised {
            self.held.remove(&resource);
        }
        Some(held.rep)
    }

    /// Begins a call, and returns what [`end_call`](Self::end_call) takes.
    pub(super) fn begin_call(&self) -> usize {
        self.in_calls.len()
    }

    /// Ends the loans and the promises that a call has made.
    pub(super) fn end_call(&mut self, began: usize) {
        for resource in self.in_calls.drain(began..) {
            match self.held.get_mut(&resource) {
                Some(held) if held.hold != Hold::Borrowed => held.hold = Hold::Owned,
                _ => _ = self.held.remove(&resource),
            }
        }
    }
}

impl Held {
    fn check_is_free(self) -> Result<()> {
        let why = match self.hold {
            Hold::Owned => return Ok(()),
            Hold::Lent => "this resource is lent to the guest",
            Hold::Promised => "this resource is given away in the same call",
            Hold::Borrowed => "this resource is only borrowed",
        };
        Err(ResourceError(why.into()))
    }
}

fn name_of(world: &Option<Arc<World>>, ty: u32) -> String {
    let resource = world.as_ref().map(|world| &world.resources[ty as usize]);
    resource
        .map(|it| names::full(&it.interface, &it.name).escape_debug().collect())
        .unwrap_or_default()
}

fn check_room(count: usize) -> Result<()> {
    let full = || ResourceError(format!("the host has {MOST} resources of this instance already"));
    (count < MOST).then_some(()).ok_or_else(full)
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resources")
            .field("handles", &self.held.len())
            .field("values", &self.values.len())
            .finish()
    }
}
