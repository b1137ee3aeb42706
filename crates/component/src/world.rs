//! The WIT types of what a component imports and exports.
//!
//! A component's snapshot holds them, so their encoding is part of that stored format.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};
use thinwall_abi::component::{Encoding, WasiResource};

/// The custom section of a fused module that holds its [`World`].
pub const SECTION: &str = thinwall_abi::component::WORLD_SECTION;

/// The interface of a function that belongs to none.
pub const ROOT: &str = "$root";

/// The most bytes in which a type is written. A small component can have one that takes gigabytes.
const LONGEST: usize = 4000;

/// How deeply types may be nested, and how many nodes those of all functions may have when they are
/// written out. Fusing has lower limits.
const DEEPEST: u32 = 128;
const MOST_NODES: u64 = 1 << 26;

/// What a component imports and exports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct World {
    /// Each refers only to those before it.
    pub types: Vec<Type>,
    /// By number. Those of WASI 0.2 come first, whether they are used or not.
    pub resources: Vec<Resource>,
    /// By number.
    pub contexts: Vec<Context>,
    /// The functions that it calls. The fused module also imports `[resource-drop]NAME`, for the
    /// resources without an owner.
    pub imports: Vec<Function>,
    /// The fused module exports each as its [`core_name`](Function::core_name).
    pub exports: Vec<Function>,
}

/// An index into [`World::types`].
pub type TypeId = u32;

/// The type of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "these are WIT's")]
pub enum Type {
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
    List(TypeId),
    Tuple(Vec<TypeId>),
    Record(Vec<(String, TypeId)>),
    Variant(Vec<(String, Option<TypeId>)>),
    Enum(Vec<String>),
    Flags(Vec<String>),
    Option(TypeId),
    Result(Option<TypeId>, Option<TypeId>),
    /// With an index into [`World::resources`].
    Own(u32),
    /// With an index into [`World::resources`].
    Borrow(u32),
}

/// A type of resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    /// The interface that imports or exports it, or [`ROOT`].
    pub interface: String,
    /// Empty if it is neither imported nor exported.
    pub name: String,
    /// The component instance that defines it, which gets a borrow as the bare representation. One
    /// that is imported has none.
    pub owner: Option<u32>,
}

/// Where the values of a call lie: the canonical options of a `canon lift` or a `canon lower`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Context {
    /// The component instance, whose table holds the handles.
    pub instance: u32,
    /// The index of the [memory](crate::exports::memory). It is 0 for a call that needs none.
    pub memory: u32,
    /// How strings are held.
    #[serde(with = "encoding")]
    pub encoding: Encoding,
}

/// A function that a component imports or exports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    /// Such as `example:plugin/render@1.0.0`, or [`ROOT`].
    pub interface: String,
    /// Such as `render` or `[method]page.title`.
    pub name: String,
    /// With their names.
    pub params: Vec<(String, TypeId)>,
    /// Its result, if it has one.
    pub result: Option<TypeId>,
    /// An index into [`World::contexts`]. An import that is lowered in several ways has none, so
    /// [ask](crate::exports::CONTEXT) in each call.
    pub context: Option<u32>,
}

impl Function {
    /// The name under which the fused module exports it.
    pub fn core_name(&self) -> String {
        format!("{}#{}", self.interface, self.name)
    }

    /// The export that takes its core results once they have been read, if it needs that.
    pub fn post_return(&self) -> String {
        format!("cabi_post_{}", self.core_name())
    }

    /// The types of its parameters and its result.
    pub fn types(&self) -> impl Iterator<Item = TypeId> {
        self.params.iter().map(|&(_, ty)| ty).chain(self.result)
    }
}

impl Type {
    /// The types that it is made of.
    pub fn parts(&self) -> Vec<TypeId> {
        match self {
            Self::List(item) | Self::Option(item) => vec![*item],
            Self::Tuple(items) => items.clone(),
            Self::Record(fields) => fields.iter().map(|&(_, ty)| ty).collect(),
            Self::Variant(cases) => cases.iter().filter_map(|&(_, ty)| ty).collect(),
            Self::Result(ok, error) => ok.iter().chain(error).copied().collect(),
            _ => Vec::new(),
        }
    }
}

impl World {
    /// The contents of its [section](SECTION).
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("it is plain data")
    }

    /// Reads a [section](SECTION), which anyone may have written.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok().filter(|world: &Self| world.check().is_some())
    }

    /// Checks what the validator does for a component's types.
    fn check(&self) -> Option<()> {
        let mut shapes: Vec<(u32, u64)> = Vec::new();
        for ty in &self.types {
            let (mut depth, mut nodes) = (1, 1);
            for part in ty.parts() {
                let (part_depth, part_nodes) = shapes.get(part as usize)?;
                (depth, nodes) = (depth.max(part_depth + 1), nodes + part_nodes);
            }
            let is_valid = match ty {
                Type::Tuple(items) => !items.is_empty(),
                Type::Record(fields) => are_labels(fields.iter().map(|it| &it.0)),
                Type::Variant(cases) => are_labels(cases.iter().map(|it| &it.0)),
                Type::Enum(cases) => are_labels(cases.iter()),
                Type::Flags(flags) => are_labels(flags.iter()) && flags.len() <= 32,
                Type::Own(it) | Type::Borrow(it) => (*it as usize) < self.resources.len(),
                _ => true,
            };
            (is_valid && depth <= DEEPEST && nodes <= MOST_NODES).then_some(())?;
            shapes.push((depth, nodes));
        }
        let functions = || self.imports.iter().chain(&self.exports);
        let nodes =
            functions().flat_map(Function::types).map(|ty| Some(shapes.get(ty as usize)?.1));
        let params = functions().flat_map(|it| &it.params).map(|it| &it.0);
        let mut names = params.chain(self.resources.iter().map(|it| &it.name));
        (nodes.sum::<Option<u64>>()? <= MOST_NODES && names.all(|it| is_label(it))).then_some(())
    }

    /// The type with this index.
    pub fn ty(&self, id: TypeId) -> &Type {
        &self.types[id as usize]
    }

    /// The types of resource that the embedder defines, with their numbers: those that are imported,
    /// but not from WASI 0.2.
    pub fn host_resources(&self) -> impl Iterator<Item = (u32, &Resource)> + Clone {
        (0..)
            .zip(&self.resources)
            .skip(WasiResource::NAMES.len())
            .filter(|(_, it)| it.owner.is_none())
    }

    /// A type, as WIT writes it. A very long one is cut short.
    pub fn wit(&self, id: TypeId) -> String {
        shorten(self.text(id), LONGEST)
    }

    /// The type of a function, in the same way.
    pub fn signature(&self, function: &Function) -> String {
        let text = fmt::from_fn(move |f| {
            let params = function.params.iter().map(|(name, ty)| (name.as_str(), Some(*ty)));
            self.write_list(f, ["func(", ": ", "", ")"], params)?;
            function.result.map_or(Ok(()), |ty| write!(f, " -> {}", self.text(ty)))
        });
        shorten(text, LONGEST)
    }

    fn text(&self, id: TypeId) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_type(f, id))
    }

    fn write_type(&self, f: &mut fmt::Formatter<'_>, id: TypeId) -> fmt::Result {
        fn bare(names: &[String]) -> impl Iterator<Item = (&str, Option<TypeId>)> {
            names.iter().map(|name| (name.as_str(), None))
        }

        match self.ty(id) {
            Type::List(item) => write!(f, "list<{}>", self.text(*item)),
            Type::Option(item) => write!(f, "option<{}>", self.text(*item)),
            Type::Result(None, None) => f.write_str("result"),
            Type::Result(Some(ok), None) => write!(f, "result<{}>", self.text(*ok)),
            Type::Result(None, Some(error)) => write!(f, "result<_, {}>", self.text(*error)),
            Type::Result(Some(ok), Some(error)) => {
                write!(f, "result<{}, {}>", self.text(*ok), self.text(*error))
            }
            Type::Tuple(items) => {
                self.write_list(f, ["tuple<", "", "", ">"], items.iter().map(|ty| ("", Some(*ty))))
            }
            Type::Record(fields) => {
                let fields = fields.iter().map(|(name, ty)| (name.as_str(), Some(*ty)));
                self.write_list(f, ["record { ", ": ", "", " }"], fields)
            }
            Type::Variant(cases) => {
                let cases = cases.iter().map(|(name, ty)| (name.as_str(), *ty));
                self.write_list(f, ["variant { ", "(", ")", " }"], cases)
            }
            Type::Enum(names) => self.write_list(f, ["enum { ", "", "", " }"], bare(names)),
            Type::Flags(names) => self.write_list(f, ["flags { ", "", "", " }"], bare(names)),
            Type::Own(resource) => f.write_str(&self.resources[*resource as usize].name),
            Type::Borrow(resource) => {
                write!(f, "borrow<{}>", self.resources[*resource as usize].name)
            }
            primitive => f.write_str(&format!("{primitive:?}").to_lowercase()),
        }
    }

    /// Writes names between `open` and `close`, and any type between `before` and `after`.
    fn write_list<'a>(
        &self,
        f: &mut fmt::Formatter<'_>,
        [open, before, after, close]: [&str; 4],
        items: impl Iterator<Item = (&'a str, Option<TypeId>)>,
    ) -> fmt::Result {
        f.write_str(open)?;
        for (index, (name, ty)) in items.enumerate() {
            write!(f, "{}{name}", if index == 0 { "" } else { ", " })?;
            ty.map_or(Ok(()), |ty| write!(f, "{before}{}{after}", self.text(ty)))?;
        }
        f.write_str(close)
    }
}

/// Whether a name can be shown as it is.
fn is_label(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Whether there is at least one name, and each is a label.
fn are_labels<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> bool {
    names.len() > 0 && names.all(|name| is_label(name))
}

/// Formats at most `most` bytes of `text`, and stops there.
pub fn shorten(text: impl fmt::Display, most: usize) -> String {
    struct Bounded(String, usize);

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let end = text.floor_char_boundary(self.1.saturating_sub(self.0.len()));
            self.0.push_str(&text[..end]);
            if end == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }

    let mut bounded = Bounded(String::new(), most);
    if write!(bounded, "{text}").is_err() {
        bounded.0.push('…');
    }
    bounded.0
}

/// Stores an [`Encoding`] as its number.
mod encoding {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use thinwall_abi::component::Encoding;

    pub(super) fn serialize<S: Serializer>(it: &Encoding, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u8(*it as u8)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Encoding, D::Error> {
        let found = Encoding::ALL.get(usize::from(u8::deserialize(from)?));
        found.copied().ok_or_else(|| D::Error::custom("no such encoding"))
    }
}
