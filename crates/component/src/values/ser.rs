//! Room for a value in a guest, as a serde `Serializer`.

use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::Resource;
use super::error::{Error, Result};
use super::layout::{Kind, Layout};
use super::plain::{Plain, serialize_plain};
use super::resources::SERDE_NAME;
use super::write::{Target, changed};
use crate::names;

impl Layout {
    #[cold]
    fn mismatch(&self, value: impl Display) -> Error {
        Error::mismatch(format_args!("the Rust value is {value}")).in_type(self)
    }

    /// The index of the field, case or flag with this name, which is likely to be `guess`.
    #[inline]
    fn find(&self, name: &str, guess: usize) -> Result<usize> {
        match self.parts.get(guess) {
            Some(part) if names::is_spelling(&part.name, name) => Ok(guess),
            _ => self.search(name),
        }
    }

    fn search(&self, name: &str) -> Result<usize> {
        let by =
            |is_it: fn(&str, &str) -> bool| self.parts.iter().position(|it| is_it(&it.name, name));
        let missing = || Error::mismatch(format_args!("it has no `{name}`")).in_type(self);
        by(names::is_spelling).or_else(|| by(names::is_alike)).ok_or_else(missing)
    }

    /// As [`find`](Self::find), for a value that should be a name.
    fn find_key<T: Serialize + ?Sized>(&self, key: &T, guess: usize) -> Result<usize> {
        match Plain::of(key) {
            Some(Plain::Name(name)) => self.find(&name, guess),
            _ => Err(self.mismatch("a collection of something else than names")),
        }
    }
}

impl<'a, 'w> Target<'a, 'w> {
    /// Takes a value that is no `Option` as `Some`, where WIT has an option. JSON has no other way.
    #[inline]
    fn present(mut self) -> Self {
        while self.layout.kind == Kind::Option {
            self = self.case(1);
        }
        self
    }

    #[inline]
    fn plain(self, value: Plain) -> Result<()> {
        let mut to = self.present();
        match value.bits(to.layout.kind) {
            Some(bits) => to.bits(bits),
            None => return to.other_plain(value),
        }
        Ok(())
    }

    /// Takes an integer as the bits of flags, or as a resource that has been through JSON.
    #[cold]
    fn other_plain(mut self, value: Plain) -> Result<()> {
        match (self.layout.kind, value.bits(Kind::U64)) {
            (Kind::Flags, Some(bits)) if bits >> self.layout.parts.len() == 0 => self.bits(bits),
            (Kind::Own(_) | Kind::Borrow(_), Some(id)) => return self.resource(Resource(id)),
            _ => return Err(self.layout.mismatch(value)),
        }
        Ok(())
    }

    /// Chooses the case with this name. Returns the room for its payload, and the case.
    #[inline]
    fn named_case(self, name: &str, guess: u32) -> Result<(Self, Case<'a>)> {
        let to = self.present();
        let variant = to.layout;
        if !matches!(variant.kind, Kind::Variant | Kind::Result) {
            return Err(variant.mismatch(format_args!("the variant `{name}`")));
        }
        let index = variant.find(name, guess as usize)?;
        Ok((to.case(index), Some((variant, index))))
    }

    /// Starts a value with parts, if this is of one of the kinds that fit it.
    #[inline]
    fn begin(
        self,
        what: &str,
        len: Option<usize>,
        fits: impl Fn(&Layout) -> bool,
    ) -> Result<Parts<'a, 'w>> {
        let mut to = self.present();
        if !fits(to.layout) {
            return Err(to.layout.mismatch(what));
        }
        let mut extent = Extent::Fixed(to.layout.parts.len());
        let mut start = 0;
        if to.layout.kind == Kind::List {
            let writer = &mut *to.writer;
            extent = match len {
                Some(len) => Extent::Fixed(len),
                None if writer.is_rehearsal => {
                    writer.lengths.push_back(0);
                    Extent::Counted(writer.lengths.len() - 1)
                }
                None => Extent::Fixed(writer.lengths.pop_front().ok_or_else(changed)?),
            };
            if let Extent::Fixed(len) = extent {
                start = to.list(len)?;
            }
        }
        Ok(Parts { to, start, extent, count: 0, key: 0, flags: 0, seen: Vec::new(), case: None })
    }

    /// Writes a list of numbers of `N` bytes, in a loop that the compiler can turn into a copy.
    #[inline(always)]
    fn numbers<const N: usize>(
        mut self,
        kind: Kind,
        len: usize,
        mut items: impl Iterator<Item: Serialize>,
    ) -> Result<()> {
        let start = self.list(len)?;
        let mut count = 0;
        let mut misfit = None;
        let mut convert = |item| {
            let bits = Plain::of(&item).and_then(|it| it.bits(kind));
            if bits.is_some() {
                count += 1
            } else {
                misfit = Some(item)
            }
            bits
        };
        if self.writer.is_rehearsal {
            items.try_for_each(|item| convert(item).map(drop));
        } else {
            let room = self.writer.memory()[start..][..len * N].as_chunks_mut::<N>().0;
            room.iter_mut().zip(items).try_for_each(|(to, item)| {
                convert(item).map(|bits| to.copy_from_slice(&bits.to_le_bytes()[..N]))
            });
        }
        let list = self.layout;
        if let Some(item) = misfit {
            item.serialize(self.item(start, count)).map_err(|error| error.in_part(list, count))?;
        }
        if count == len {
            Ok(())
        } else {
            Err(list.mismatch("a list of another length than it says"))
        }
    }
}

/// A variant and the index of its case, if a value is the payload of one.
type Case<'a> = Option<(&'a Layout, usize)>;

#[cold]
fn in_case(error: Error, case: Case<'_>) -> Error {
    case.into_iter().fold(error, |error, (variant, index)| error.in_part(variant, index))
}

impl<'a, 'w> Serializer for Target<'a, 'w> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Parts<'a, 'w>;
    type SerializeTuple = Parts<'a, 'w>;
    type SerializeTupleStruct = Parts<'a, 'w>;
    type SerializeTupleVariant = Parts<'a, 'w>;
    type SerializeMap = Parts<'a, 'w>;
    type SerializeStruct = Parts<'a, 'w>;
    type SerializeStructVariant = Parts<'a, 'w>;

    serialize_plain!();

    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<()> {
        let mut to = self.present();
        match to.layout.kind {
            Kind::String => to.string(text),
            Kind::Variant | Kind::Result => {
                let (payload, case) = to.named_case(text, 0)?;
                payload.serialize_unit().map_err(|error| in_case(error, case))
            }
            Kind::Char => (text.parse::<char>().map(|char| to.bits(char.into())))
                .map_err(|_| to.layout.mismatch("a string of another length than 1")),
            _ => Err(to.layout.mismatch("text")),
        }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<()> {
        let to = self.present();
        match to.layout.kind {
            Kind::List if to.layout.item().kind == Kind::U8 => to.bytes(bytes),
            _ => Err(to.layout.mismatch("bytes")),
        }
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        match self.layout.kind {
            Kind::Option => self.case(0).serialize_unit(),
            _ => Err(self.layout.mismatch("`None`")),
        }
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        let option = self.layout;
        match option.kind {
            Kind::Option => value.serialize(self.case(1)).map_err(|error| error.in_part(option, 1)),
            _ => Err(option.mismatch("an `Option`")),
        }
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        match self.layout.kind {
            _ if self.layout.is_unit() => Ok(()),
            Kind::Option => self.serialize_none(),
            _ => Err(self.layout.mismatch("empty")),
        }
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, name: &str) -> Result<()> {
        let (payload, case) = self.named_case(name, index)?;
        payload.serialize_unit().map_err(|error| in_case(error, case))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Result<()> {
        match (name == SERDE_NAME).then(|| Plain::of(value)?.bits(Kind::U64)).flatten() {
            Some(id) => self.present().resource(Resource(id)),
            None => value.serialize(self),
        }
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        name: &str,
        value: &T,
    ) -> Result<()> {
        let (payload, case) = self.named_case(name, index)?;
        value.serialize(payload).map_err(|error| in_case(error, case))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Parts<'a, 'w>> {
        self.begin("a sequence", len, |it| {
            matches!(it.kind, Kind::List | Kind::Tuple | Kind::Record | Kind::Flags)
        })
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        let to = self.present();
        let mut items = items.into_iter();
        let len = items.size_hint().1.filter(|&most| most == items.size_hint().0);
        let item = (to.layout.kind == Kind::List).then(|| to.layout.item().kind);
        match item.zip(len) {
            Some((Kind::U8, len)) => to.numbers::<1>(Kind::U8, len, items),
            Some((Kind::F32, len)) => to.numbers::<4>(Kind::F32, len, items),
            Some((kind @ (Kind::S16 | Kind::U16), len)) => to.numbers::<2>(kind, len, items),
            Some((kind @ (Kind::S32 | Kind::U32), len)) => to.numbers::<4>(kind, len, items),
            Some((kind @ (Kind::S64 | Kind::U64 | Kind::F64), len)) => {
                to.numbers::<8>(kind, len, items)
            }
            _ => {
                let mut parts = to.serialize_seq(len)?;
                items.try_for_each(|item| parts.element(&item))?;
                parts.finish()
            }
        }
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Parts<'a, 'w>> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Parts<'a, 'w>> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Parts<'a, 'w>> {
        let (payload, case) = self.named_case(name, index)?;
        Ok(Parts { case, ..payload.serialize_tuple(len).map_err(|error| in_case(error, case))? })
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Parts<'a, 'w>> {
        self.begin("a map", len, |it| {
            it.is_map()
                || matches!(it.kind, Kind::Record | Kind::Flags | Kind::Variant | Kind::Result)
        })
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts<'a, 'w>> {
        self.begin("a struct", None, |it| matches!(it.kind, Kind::Record | Kind::Flags))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Parts<'a, 'w>> {
        let (payload, case) = self.named_case(name, index)?;
        Ok(Parts { case, ..payload.serialize_struct("", len).map_err(|it| in_case(it, case))? })
    }

    /// The crate `bitflags` gives bits to a format that is not for people, and text otherwise.
    fn is_human_readable(&self) -> bool {
        let mut layout = self.layout;
        while layout.kind == Kind::Option {
            layout = &layout.parts[1].layout;
        }
        layout.kind != Kind::Flags
    }
}

/// How many items or fields there is room for.
#[derive(Clone, Copy)]
enum Extent {
    Fixed(usize),
    /// Any number, which the rehearsal notes at this index of its lengths.
    Counted(usize),
}

/// A list, tuple, record or set of flags that is being written, or a variant that comes as a map.
pub(super) struct Parts<'a, 'w> {
    to: Target<'a, 'w>,
    /// The address of a list's items.
    start: usize,
    extent: Extent,
    /// How many parts have been written.
    count: usize,
    /// The part that a map's last key has named.
    key: usize,
    flags: u64,
    /// Which fields have been named. It is empty for as long as they come in order.
    seen: Vec<bool>,
    case: Case<'a>,
}

impl Parts<'_, '_> {
    #[inline]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let whole = self.to.layout;
        if whole.kind == Kind::Flags {
            self.flags |= 1 << whole.find_key(value, 0)?;
            return Ok(());
        }
        let index = self.next()?;
        let to = self.to.reborrow();
        let to = if whole.kind == Kind::List { to.item(self.start, index) } else { to.part(index) };
        value.serialize(to).map_err(|error| error.in_part(whole, index))
    }

    /// Counts an item, and returns its index.
    #[inline]
    fn next(&mut self) -> Result<usize> {
        match self.extent {
            Extent::Fixed(len) if self.count == len => {
                Err(self.to.layout.mismatch(format_args!("longer than {len}")))
            }
            _ => {
                self.count += 1;
                Ok(self.count - 1)
            }
        }
    }

    /// Writes the field, the flag or the case with this index.
    #[inline]
    fn named<T: Serialize + ?Sized>(&mut self, index: usize, value: &T) -> Result<()> {
        let whole = self.to.layout;
        if index != self.count || !self.seen.is_empty() {
            self.note_out_of_order(index)?;
        }
        self.count += 1;
        let to = match whole.kind {
            Kind::Record => self.to.reborrow().part(index),
            Kind::Flags => {
                let bit = Plain::of(value).and_then(|it| it.bits(Kind::Bool));
                self.flags |= bit.ok_or_else(|| whole.mismatch("not made of `bool`s"))? << index;
                return Ok(());
            }
            _ => self.to.reborrow().case(index),
        };
        value.serialize(to).map_err(|error| error.in_part(whole, index))
    }

    fn note_out_of_order(&mut self, index: usize) -> Result<()> {
        let whole = self.to.layout;
        if self.seen.is_empty() {
            self.seen.extend((0..whole.parts.len()).map(|it| it < self.count));
        }
        match std::mem::replace(&mut self.seen[index], true) {
            true => {
                Err(whole.mismatch(format_args!("one with `{}` twice", whole.parts[index].name)))
            }
            false => Ok(()),
        }
    }

    /// Writes the key or the value of a map's entry, into a list of pairs.
    fn half<T: Serialize + ?Sized>(&mut self, half: usize, value: &T) -> Result<()> {
        let list = self.to.layout;
        let to = self.to.reborrow().item(self.start, self.key).part(half);
        value
            .serialize(to)
            .map_err(|error| error.in_part(list.item(), half).in_part(list, self.key))
    }

    /// Ends a value whose parts have come by their positions.
    #[inline]
    fn finish(mut self) -> Result<()> {
        match self.extent {
            _ if self.to.layout.kind == Kind::Flags => self.to.bits(self.flags),
            Extent::Counted(index) => {
                self.to.writer.lengths[index] = self.count;
                self.to.list(self.count)?;
            }
            Extent::Fixed(len) if self.count == len => {}
            Extent::Fixed(len) => {
                return Err(self
                    .to
                    .layout
                    .mismatch(format_args!("{} long, not {len}", self.count)));
            }
        }
        Ok(())
    }

    /// Ends a value whose parts have come by their names. A missing option is `none`.
    #[inline]
    fn finish_named(mut self) -> Result<()> {
        let whole = self.to.layout;
        match whole.kind {
            Kind::Record if self.count < whole.parts.len() => {
                let is_seen =
                    |index: usize| self.seen.get(index).map_or(index < self.count, |it| *it);
                (0..whole.parts.len()).filter(|&index| !is_seen(index)).try_for_each(|index| {
                    let missing = format_args!("without `{}`", whole.parts[index].name);
                    self.to
                        .reborrow()
                        .part(index)
                        .serialize_none()
                        .map_err(|_| whole.mismatch(missing))
                })
            }
            Kind::Variant | Kind::Result if self.count == 1 => Ok(()),
            Kind::Variant | Kind::Result => Err(whole.mismatch("a map without exactly one key")),
            _ => self.finish(),
        }
    }
}

/// Implements serde's traits for values whose parts come by their positions, or by their names.
macro_rules! parts {
    ($($trait:ident::$method:ident($($name:ident)?) $write:ident $finish:ident,)*) => {$(
        impl ser::$trait for Parts<'_, '_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<()> {
                self.$write($(self.to.layout.find($name, self.count)?,)? value)
                    .map_err(|error| in_case(error, self.case))
            }

            #[inline]
            fn end(self) -> Result<()> {
                let case = self.case;
                self.$finish().map_err(|error| in_case(error, case))
            }
        }
    )*};
}

parts! {
    SerializeSeq::serialize_element() element finish,
    SerializeTuple::serialize_element() element finish,
    SerializeTupleStruct::serialize_field() element finish,
    SerializeTupleVariant::serialize_field() element finish,
    SerializeStruct::serialize_field(name) named finish_named,
    SerializeStructVariant::serialize_field(name) named finish_named,
}

impl ser::SerializeMap for Parts<'_, '_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        if self.to.layout.kind == Kind::List {
            self.key = self.next()?;
            return self.half(0, key);
        }
        self.key = self.to.layout.find_key(key, self.count)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if self.to.layout.kind == Kind::List {
            self.half(1, value)
        } else {
            self.named(self.key, value)
        }
    }

    fn end(self) -> Result<()> {
        self.finish_named()
    }
}
