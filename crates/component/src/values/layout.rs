//! Where the parts of a value lie, in memory and among the parameters of a core function.

use std::sync::Arc;

use crate::world::{Function, Type, TypeId, World};

/// The most core values in which parameters are passed. More go through memory.
pub const MOST_FLAT: usize = 16;

/// What a [`Layout`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    S8,
    U8,
    S16,
    U16,
    S32,
    U32,
    S64,
    U64,
    F32,
    F64,
    Char,
    String,
    /// Its one part is its item.
    List,
    /// Without parts, it stands for a result or a payload that is absent.
    Tuple,
    /// Also the parameters of a function.
    Record,
    /// Also an enum.
    Variant,
    Option,
    Result,
    Flags,
    Own(u32),
    Borrow(u32),
}

/// A type, as the canonical ABI lays it out.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) kind: Kind,
    /// Parameters, and what is absent, have no type in the world.
    pub(super) ty: Option<TypeId>,
    pub(super) size: usize,
    pub(super) align: usize,
    /// How many core values it takes. Their types do not matter: with each held as its bits and
    /// padded with zeroes, the cases of a variant are joined as they have to be.
    pub(super) flat: usize,
    /// Its fields, cases or flags.
    pub(super) parts: Vec<Part>,
    /// Whether it has a list or a string, at any depth.
    pub(super) has_pointers: bool,
    pub(super) has_handles: bool,
}

/// A field, a case, a flag or the item of a list.
#[derive(Debug)]
pub(super) struct Part {
    /// Empty in a tuple or a list.
    pub(super) name: Box<str>,
    pub(super) layout: Arc<Layout>,
    offset: usize,
    flat_offset: usize,
}

/// Where a value starts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    /// At this index among the core values.
    Flat(usize),
    /// At this address. The whole value has been found to be inside the memory.
    Memory(usize),
}

impl Place {
    /// Where a part of the value lies.
    #[inline]
    pub(super) fn of(self, part: &Part) -> Self {
        self.after(part.flat_offset, part.offset)
    }

    /// Where the length of a list or a string lies.
    #[inline]
    pub(super) fn of_length(self) -> Self {
        self.after(1, 4)
    }

    #[inline]
    fn after(self, values: usize, bytes: usize) -> Self {
        match self {
            Self::Flat(index) => Self::Flat(index + values),
            Self::Memory(address) => Self::Memory(address + bytes),
        }
    }
}

impl Layout {
    /// The size of a variant's discriminant.
    #[inline]
    pub(super) fn tag_size(&self) -> usize {
        bytes_for(usize::BITS - self.parts.len().saturating_sub(1).leading_zeros())
    }

    /// The type of a list's items.
    #[inline]
    pub(super) fn item(&self) -> &Self {
        &self.parts[0].layout
    }

    /// Whether it is a list of keys with values.
    pub(super) fn is_map(&self) -> bool {
        self.kind == Kind::List && self.item().kind == Kind::Tuple && self.item().parts.len() == 2
    }

    /// Whether it has no value in it: an absent result or payload, or no parameters.
    #[inline]
    pub(super) fn is_unit(&self) -> bool {
        self.flat == 0
    }

    fn new<'a>(kind: Kind, parts: impl IntoIterator<Item = (&'a str, Arc<Self>)>) -> Self {
        let part =
            |(name, layout)| Part { name: Box::from(name), layout, offset: 0, flat_offset: 0 };
        let parts: Vec<_> = parts.into_iter().map(part).collect();
        let inner = || parts.iter().map(|part| &part.layout);
        let mut it = Self {
            kind,
            ty: None,
            size: 0,
            align: inner().map(|part| part.align).max().unwrap_or(1),
            flat: 0,
            has_pointers: matches!(kind, Kind::String | Kind::List)
                || inner().any(|part| part.has_pointers),
            has_handles: matches!(kind, Kind::Own(_) | Kind::Borrow(_))
                || inner().any(|part| part.has_handles),
            parts,
        };
        let scalar = |size| (size, size, 1);
        (it.size, it.align, it.flat) = match kind {
            Kind::Bool | Kind::S8 | Kind::U8 => scalar(1),
            Kind::S16 | Kind::U16 => scalar(2),
            Kind::S32 | Kind::U32 | Kind::F32 | Kind::Char => scalar(4),
            Kind::Own(_) | Kind::Borrow(_) => scalar(4),
            Kind::S64 | Kind::U64 | Kind::F64 => scalar(8),
            Kind::Flags => scalar(bytes_for(it.parts.len().try_into().unwrap_or(u32::MAX))),
            Kind::String | Kind::List => (8, 4, 2),
            Kind::Tuple | Kind::Record => it.place_fields(),
            Kind::Variant | Kind::Option | Kind::Result => it.place_cases(),
        };
        it
    }

    /// Puts the parts one after another. Returns the size, the alignment and the core values.
    fn place_fields(&mut self) -> (usize, usize, usize) {
        let (mut size, mut flat) = (0_usize, 0);
        for part in &mut self.parts {
            part.offset = size.next_multiple_of(part.layout.align);
            part.flat_offset = flat;
            size = part.offset + part.layout.size;
            flat += part.layout.flat;
        }
        (size.next_multiple_of(self.align), self.align, flat)
    }

    /// As [`place_fields`](Self::place_fields), but puts them all just after a discriminant.
    fn place_cases(&mut self) -> (usize, usize, usize) {
        let align = self.align.max(self.tag_size());
        let (mut size, mut flat) = (0, 0);
        for part in &mut self.parts {
            part.offset = align;
            part.flat_offset = 1;
            size = part.layout.size.max(size);
            flat = part.layout.flat.max(flat);
        }
        ((align + size).next_multiple_of(align), align, 1 + flat)
    }
}

#[inline]
fn bytes_for(bits: u32) -> usize {
    match bits {
        ..=8 => 1,
        9..=16 => 2,
        _ => 4,
    }
}

/// The layouts of what a function takes and gives.
#[derive(Debug)]
pub(super) struct Signature {
    pub(super) params: Layout,
    pub(super) result: Arc<Layout>,
}

/// The layouts of a world's types.
pub(super) struct Layouts {
    by_id: Vec<Arc<Layout>>,
    unit: Arc<Layout>,
}

impl Layouts {
    pub(super) fn new(world: &World) -> Self {
        let mut all = Self { by_id: Vec::new(), unit: Layout::new(Kind::Tuple, []).into() };
        for (id, ty) in (0..).zip(&world.types) {
            all.by_id.push(Layout { ty: Some(id), ..all.lay_out(ty) }.into());
        }
        all
    }

    pub(super) fn signature(&self, function: &Function) -> Signature {
        Signature { params: self.record(&function.params), result: self.get(function.result) }
    }

    fn get(&self, ty: impl Into<Option<TypeId>>) -> Arc<Layout> {
        Arc::clone(ty.into().map_or(&self.unit, |id| &self.by_id[id as usize]))
    }

    fn record(&self, fields: &[(String, TypeId)]) -> Layout {
        Layout::new(Kind::Record, fields.iter().map(|(name, ty)| (&**name, self.get(*ty))))
    }

    fn lay_out(&self, ty: &Type) -> Layout {
        let leaf = |kind| Layout::new(kind, []);
        let names = |kind, names: &[String]| {
            Layout::new(kind, names.iter().map(|it| (&**it, self.get(None))))
        };
        match ty {
            Type::Bool => leaf(Kind::Bool),
            Type::S8 => leaf(Kind::S8),
            Type::U8 => leaf(Kind::U8),
            Type::S16 => leaf(Kind::S16),
            Type::U16 => leaf(Kind::U16),
            Type::S32 => leaf(Kind::S32),
            Type::U32 => leaf(Kind::U32),
            Type::S64 => leaf(Kind::S64),
            Type::U64 => leaf(Kind::U64),
            Type::F32 => leaf(Kind::F32),
            Type::F64 => leaf(Kind::F64),
            Type::Char => leaf(Kind::Char),
            Type::String => leaf(Kind::String),
            Type::Own(resource) => leaf(Kind::Own(*resource)),
            Type::Borrow(resource) => leaf(Kind::Borrow(*resource)),
            Type::List(item) => Layout::new(Kind::List, [("", self.get(*item))]),
            Type::Tuple(items) => {
                Layout::new(Kind::Tuple, items.iter().map(|ty| ("", self.get(*ty))))
            }
            Type::Record(fields) => self.record(fields),
            Type::Variant(cases) => {
                Layout::new(Kind::Variant, cases.iter().map(|(name, ty)| (&**name, self.get(*ty))))
            }
            Type::Enum(cases) => names(Kind::Variant, cases),
            Type::Flags(flags) => names(Kind::Flags, flags),
            Type::Option(item) => {
                Layout::new(Kind::Option, [("", self.get(None)), ("", self.get(*item))])
            }
            Type::Result(ok, error) => {
                Layout::new(Kind::Result, [("ok", self.get(*ok)), ("err", self.get(*error))])
            }
        }
    }
}
