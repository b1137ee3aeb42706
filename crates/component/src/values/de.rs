//! A guest's value as a serde `Deserializer`.
#![expect(clippy::cast_possible_truncation, reason = "the ABI ignores the upper bits of a value")]

use std::any::type_name;
use std::borrow::Cow;
use std::slice;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::error::{Error, Result};
use super::layout::{Kind, Part};
use super::read::{PIECE, Reader, Source};
use super::resources::SERDE_NAME;
use crate::names;

/// The bytes that a value of a self-describing type takes, such as a `serde_json::Value`.
const ANY_SIZE: usize = 32;
/// The bytes that such a value takes besides, if it is a map: a node of a B-tree.
const MAP_SIZE: usize = 640;

/// The names of a Rust type's fields or variants. Without them, WIT's are passed on as they are.
type RustNames = Option<&'static [&'static str]>;

impl<'a> Source<'a> {
    /// Shows the value to a visitor in the form that is natural for its WIT type.
    #[inline]
    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.layout.kind {
            Kind::Bool => visitor.visit_bool(self.bits() != 0),
            Kind::S8 => visitor.visit_i8((self.bits() as u8).cast_signed()),
            Kind::U8 => visitor.visit_u8(self.bits() as u8),
            Kind::S16 => visitor.visit_i16((self.bits() as u16).cast_signed()),
            Kind::U16 => visitor.visit_u16(self.bits() as u16),
            Kind::S32 => visitor.visit_i32((self.bits() as u32).cast_signed()),
            Kind::U32 => visitor.visit_u32(self.bits() as u32),
            Kind::S64 => visitor.visit_i64(self.bits().cast_signed()),
            Kind::U64 => visitor.visit_u64(self.bits()),
            Kind::F32 => visitor.visit_f32(f32::from_bits(self.bits() as u32)),
            Kind::F64 => visitor.visit_f64(f64::from_bits(self.bits())),
            Kind::Char => visitor.visit_char(self.char()?),
            Kind::String => match self.string()? {
                Cow::Borrowed(text) => visitor.visit_str(text),
                Cow::Owned(text) => visitor.visit_string(text),
            },
            Kind::Tuple if self.layout.is_unit() => visitor.visit_unit(),
            Kind::List | Kind::Tuple => self.visit_items(|items| visitor.visit_seq(items)),
            Kind::Record => visitor.visit_map(self.entries(None)),
            Kind::Variant | Kind::Result => {
                let mut case = self.only_case(None)?;
                match self.layout.kind == Kind::Variant && self.part(case.next).layout.is_unit() {
                    true => visitor.visit_str(case.name()?),
                    false => visitor.visit_map(&mut case),
                }
            }
            Kind::Option => match self.case()? {
                0 => visitor.visit_none(),
                _ => visitor.visit_some(self.part(1)).map_err(|it| it.in_part(self.layout, 1)),
            },
            Kind::Flags => {
                let set = (0..self.layout.parts.len()).filter(|&index| self.has_flag(index));
                visitor.visit_seq(SeqDeserializer::new(set.map(|index| Flag(self, index))))
            }
            Kind::Own(_) | Kind::Borrow(_) => {
                Err(Error::mismatch("the Rust type is not `Resource`"))
            }
        }
    }

    /// As [`visit`](Self::visit), for a Rust integer, which can also hold the bits of flags.
    #[inline]
    fn visit_integer<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.layout.kind {
            Kind::Flags => visitor.visit_u64(self.bits() & ((1 << self.layout.parts.len()) - 1)),
            _ => self.visit(visitor),
        }
    }

    /// Has `visit` read all the items of a list, or all the fields of a tuple or a record.
    #[inline]
    fn visit_items<T>(self, visit: impl FnOnce(&mut Items<'a>) -> Result<T>) -> Result<T> {
        let (start, len) = match self.layout.kind {
            Kind::List => self.list().map(|(start, len)| (Some(start), len))?,
            _ => (None, self.layout.parts.len()),
        };
        let mut items = Items { whole: self, start, next: 0, len };
        let value = visit(&mut items)?;
        match items.next == len {
            true => Ok(value),
            false => Err(Error::mismatch(format_args!(
                "it has {len} items, and the Rust type takes {}",
                items.next
            ))),
        }
    }

    fn entries(self, names: RustNames) -> Entries<'a> {
        Entries { whole: self, names, next: 0, end: self.layout.parts.len() }
    }

    fn only_case(self, names: RustNames) -> Result<Entries<'a>> {
        self.case().map(|next| Entries { whole: self, names, next, end: next + 1 })
    }

    fn has_flag(self, index: usize) -> bool {
        self.bits() >> index & 1 != 0
    }

    fn is_bytes(self) -> bool {
        self.layout.kind == Kind::List && self.layout.item().kind == Kind::U8
    }

    fn copy_bytes(self) -> Result<Vec<u8>> {
        let bytes = self.bytes()?;
        self.reader.spend(bytes.len())?;
        let mut copy = Vec::with_capacity(bytes.len());
        for piece in bytes.chunks(PIECE) {
            self.reader.check_stop()?;
            copy.extend_from_slice(piece);
        }
        Ok(copy)
    }

    /// The name of a part, as the Rust type has it.
    #[inline]
    fn name_of(self, index: usize, names: RustNames) -> Result<&'a str> {
        let Part { name, .. } = &self.layout.parts[index];
        let Some(names) = names else {
            return self.reader.spend(ANY_SIZE + name.len()).map(|()| &**name);
        };
        let mut likeliest_first = names.get(index).into_iter().chain(names);
        match likeliest_first.find(|rust| names::is_spelling(name, rust)) {
            Some(found) => Ok(found),
            None => self.name_like(name, names),
        }
    }

    /// The one of `names` that has the same letters as `name`, and belongs to no other part.
    #[cold]
    fn name_like(self, name: &str, names: &[&'a str]) -> Result<&'a str> {
        // A guest's type can have thousands of parts.
        self.reader.check_stop()?;
        let is_taken = |rust| self.layout.parts.iter().any(|it| names::is_spelling(&it.name, rust));
        let found = names.iter().find(|rust| names::is_alike(name, rust) && !is_taken(rust));
        found.copied().ok_or_else(|| Error::mismatch(format_args!("the Rust type has no `{name}`")))
    }
}

/// Defines methods of `Deserializer` that all call one of [`Source`].
macro_rules! forward {
    ($to:ident: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Source<'_> {
    type Error = Error;

    forward!(visit: deserialize_bool deserialize_f32 deserialize_f64 deserialize_char);
    forward!(visit: deserialize_str deserialize_string deserialize_identifier deserialize_option);
    forward!(visit_integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    forward!(visit_integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    forward!(visit_integer: deserialize_i128 deserialize_u128);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.reader.spend(match self.layout.kind {
            Kind::Own(_) | Kind::Borrow(_) => return visitor.visit_u64(self.resource()?.0),
            Kind::Record | Kind::Result => MAP_SIZE,
            Kind::Variant if self.layout.flat > 1 => MAP_SIZE,
            Kind::Tuple => ANY_SIZE * self.layout.parts.len(),
            _ => 0,
        })?;
        self.visit(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.check(false)?;
        visitor.visit_unit()
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.is_bytes() {
            return self.visit(visitor);
        }
        let bytes = self.bytes()?;
        self.reader.spend(bytes.len())?;
        visitor.visit_bytes(bytes)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.is_bytes() {
            return self.visit(visitor);
        }
        visitor.visit_byte_buf(self.copy_bytes()?)
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.layout.is_unit() {
            true => visitor.visit_unit(),
            false => Err(Error::mismatch("the Rust type is empty")),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value> {
        match (name == SERDE_NAME, self.layout.kind) {
            (false, _) => visitor.visit_newtype_struct(self),
            (true, Kind::Own(_) | Kind::Borrow(_)) => {
                visitor.visit_newtype_struct(self.resource()?.0.into_deserializer())
            }
            (true, _) => Err(Error::mismatch("the Rust type is `Resource`")),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.is_bytes() {
            return self.deserialize_tuple(0, visitor);
        }
        // serde fills a `Vec<u8>` a byte at a time, which takes twenty times as long. Any other
        // visitor that makes one may change the bytes, so it has to see them.
        let mut copy = None::<V::Value>;
        if let Ok(copy) = castaway::cast!(&mut copy, &mut Option<Vec<u8>>)
            && type_name::<V>().ends_with("::deserialize::VecVisitor<u8>")
        {
            *copy = Some(self.copy_bytes()?);
        }
        let bytes = Bytes { piece: [].iter(), rest: self.bytes()?, reader: self.reader };
        copy.map_or_else(|| visitor.visit_seq(bytes), Ok)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        match self.layout.kind {
            Kind::List | Kind::Tuple | Kind::Record => self.visit_items(|it| visitor.visit_seq(it)),
            _ => self.visit(visitor),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.reader.spend(MAP_SIZE)?;
        match self.layout.kind {
            Kind::Flags => visitor.visit_map(self.entries(None)),
            _ if self.layout.is_map() => self.visit_items(|items| visitor.visit_map(items)),
            _ => self.visit(visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.layout.kind {
            Kind::Record | Kind::Flags => visitor.visit_map(self.entries(Some(fields))),
            Kind::Tuple => self.deserialize_tuple(0, visitor),
            _ => Err(Error::mismatch("the Rust type is a struct")),
        }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.layout.kind {
            Kind::Variant | Kind::Result => visitor.visit_enum(self.only_case(Some(variants))?),
            _ => Err(Error::mismatch(format_args!("the Rust type is the enum `{name}`"))),
        }
    }

    /// The crate `bitflags` takes bits from a format that is not for people, and text otherwise.
    fn is_human_readable(&self) -> bool {
        self.layout.kind != Kind::Flags
    }
}

/// The items of a list or the fields of a tuple. As a map, it is a list of pairs.
struct Items<'a> {
    whole: Source<'a>,
    /// The address of a list's items.
    start: Option<usize>,
    next: usize,
    len: usize,
}

impl Items<'_> {
    /// Reads the next item, or only its part `half`.
    #[inline]
    fn read<'de, T: DeserializeSeed<'de>>(&self, half: Option<usize>, seed: T) -> Result<T::Value> {
        let value = match self.start {
            None => seed.deserialize(self.whole.part(self.next)),
            Some(start) => {
                let item = self.whole.item(start, self.next);
                let part = half.map_or(item, |half| item.part(half));
                item.reader.spend(size_of::<T::Value>().max(part.layout.size))?;
                let within = |error: Error| {
                    half.into_iter().fold(error, |it, half| it.in_part(item.layout, half))
                };
                seed.deserialize(part).map_err(within)
            }
        };
        value.map_err(|error| error.in_part(self.whole.layout, self.next))
    }
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.next == self.len {
            return Ok(None);
        }
        let value = self.read(None, seed);
        self.next += 1;
        value.map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.len - self.next)
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        (self.next < self.len).then(|| self.read(Some(0), seed)).transpose()
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        let value = self.read(Some(1), seed);
        self.next += 1;
        value
    }
}

/// The fields of a record, all the flags of a set, or the one case that a variant has.
struct Entries<'a> {
    whole: Source<'a>,
    names: RustNames,
    next: usize,
    end: usize,
}

impl<'a> Entries<'a> {
    #[inline]
    fn name(&self) -> Result<&'a str> {
        self.whole.name_of(self.next, self.names)
    }

    #[inline]
    fn read<T>(&self, read: impl FnOnce(Source<'a>) -> Result<T>) -> Result<T> {
        read(self.whole.part(self.next)).map_err(|it| it.in_part(self.whole.layout, self.next))
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        (self.next < self.end)
            .then(|| seed.deserialize(StrDeserializer::new(self.name()?)))
            .transpose()
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value> {
        let value = match self.whole.layout.kind {
            Kind::Flags => seed.deserialize(self.whole.has_flag(self.next).into_deserializer()),
            _ => self.read(|part| seed.deserialize(part)),
        };
        self.next += 1;
        value
    }
}

impl<'de> EnumAccess<'de> for Entries<'_> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self)> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.name()?))?, self))
    }
}

impl<'de> VariantAccess<'de> for Entries<'_> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        self.read(serde::Deserialize::deserialize)
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        self.read(|payload| seed.deserialize(payload))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.read(|payload| payload.deserialize_tuple(len, visitor))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.read(|payload| payload.deserialize_struct("", fields, visitor))
    }
}

/// A flag that is set, as its name or as a variant of an enum.
struct Flag<'a>(Source<'a>, usize);

impl<'de> Deserializer<'de> for Flag<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.0.name_of(self.1, None)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_enum(StrDeserializer::new(self.0.name_of(self.1, Some(variants))?))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Flag<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The items of a `list<u8>`. An array or a set takes them one by one, so this does little for each.
struct Bytes<'a> {
    /// Those that have been paid for.
    piece: slice::Iter<'a, u8>,
    rest: &'a [u8],
    reader: &'a Reader<'a>,
}

impl<'de> SeqAccess<'de> for Bytes<'_> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.piece.len() == 0 {
            let piece;
            (piece, self.rest) = self.rest.split_at(self.rest.len().min(PIECE));
            self.reader.spend(piece.len() * size_of::<T::Value>().max(1))?;
            self.piece = piece.iter();
        }
        self.piece.next().map(|&byte| seed.deserialize(Byte(byte))).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.piece.len() + self.rest.len())
    }
}

/// An item of [`Bytes`].
struct Byte(u8);

impl<'de> Deserializer<'de> for Byte {
    type Error = Error;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u8(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == SERDE_NAME {
            self.deserialize_any(visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct enum seq tuple tuple_struct map struct identifier ignored_any
    }
}
