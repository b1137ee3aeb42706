//! Looks at a Rust value that should be a number or a name, before it is known where that goes.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{Impossible, Serialize, Serializer};

use super::layout::Kind;
use super::resources::SERDE_NAME;

/// A Rust value without parts.
pub(super) enum Plain {
    Bool(bool),
    Integer(i128),
    F32(f32),
    F64(f64),
    Name(Cow<'static, str>),
}

impl Plain {
    #[inline(always)]
    pub(super) fn of<T: Serialize + ?Sized>(value: &T) -> Option<Self> {
        value.serialize(Peek).ok()
    }

    /// Its bits as a core value, if it fits a scalar of this kind.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "floats round, and integers are compared")]
    pub(super) fn bits(&self, kind: Kind) -> Option<u64> {
        let signed = |value: i32| u64::from(value.cast_unsigned());
        let single = |value: f32| u64::from(value.to_bits());
        match (self, kind) {
            (&Self::Bool(it), Kind::Bool) => Some(it.into()),
            (&Self::Integer(it), Kind::U8) => u8::try_from(it).ok().map(u64::from),
            (&Self::Integer(it), Kind::U16) => u16::try_from(it).ok().map(u64::from),
            (&Self::Integer(it), Kind::U32) => u32::try_from(it).ok().map(u64::from),
            (&Self::Integer(it), Kind::U64) => u64::try_from(it).ok(),
            (&Self::Integer(it), Kind::S8) => i8::try_from(it).ok().map(|it| signed(it.into())),
            (&Self::Integer(it), Kind::S16) => i16::try_from(it).ok().map(|it| signed(it.into())),
            (&Self::Integer(it), Kind::S32) => i32::try_from(it).ok().map(signed),
            (&Self::Integer(it), Kind::S64) => i64::try_from(it).ok().map(i64::cast_unsigned),
            (&Self::Integer(it), Kind::F32) => (it as f32 as i128 == it).then(|| single(it as f32)),
            (&Self::Integer(it), Kind::F64) => {
                (it as f64 as i128 == it).then(|| (it as f64).to_bits())
            }
            (&Self::F32(it), Kind::F32) => Some(single(it)),
            (&Self::F32(it), Kind::F64) => Some(f64::from(it).to_bits()),
            (&Self::F64(it), Kind::F32) => {
                ((it as f32).is_finite() == it.is_finite()).then(|| single(it as f32))
            }
            (&Self::F64(it), Kind::F64) => Some(it.to_bits()),
            _ => None,
        }
    }
}

impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(it) => write!(f, "`{it}`"),
            Self::Integer(it) => write!(f, "the integer {it}"),
            Self::F32(it) => write!(f, "the float {it:?}"),
            Self::F64(it) => write!(f, "the float {it:?}"),
            Self::Name(it) => write!(f, "`{it}`"),
        }
    }
}

/// Defines the methods of `Serializer` for booleans and numbers, which call `self.plain`.
macro_rules! serialize_plain {
    () => {
        serialize_plain! {
            serialize_bool(bool) Bool, serialize_f32(f32) F32, serialize_f64(f64) F64,
            serialize_i8(i8) Integer, serialize_i16(i16) Integer, serialize_i32(i32) Integer,
            serialize_u8(u8) Integer, serialize_u16(u16) Integer, serialize_u32(u32) Integer,
            serialize_i64(i64) Integer, serialize_u64(u64) Integer, serialize_i128(i128) Integer,
        }

        fn serialize_u128(self, value: u128) -> Result<Self::Ok, Self::Error> {
            self.serialize_i128(value.try_into().map_err(serde::ser::Error::custom)?)
        }
    };
    ($($method:ident($ty:ty) $variant:ident,)*) => {$(
        #[inline(always)]
        fn $method(self, value: $ty) -> Result<Self::Ok, Self::Error> {
            self.plain(Plain::$variant(value.into()))
        }
    )*};
}

pub(super) use serialize_plain;

/// Defines methods of `Serializer` that fail.
macro_rules! refuse {
    ($($method:ident $(<$value:ident>)? ($($ty:ty),*) -> $ok:ident,)*) => {$(
        #[inline(always)]
        fn $method $(<$value: Serialize + ?Sized>)? (self, $(_: $ty),*) -> Result<Self::$ok, fmt::Error> {
            Err(fmt::Error)
        }
    )*};
}

struct Peek;

impl Peek {
    #[inline(always)]
    fn plain(self, value: Plain) -> Result<Plain, fmt::Error> {
        Ok(value)
    }
}

type Never = Impossible<Plain, fmt::Error>;

impl Serializer for Peek {
    type Ok = Plain;
    type Error = fmt::Error;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    serialize_plain!();

    fn serialize_str(self, name: &str) -> Result<Plain, fmt::Error> {
        Ok(Plain::Name(name.to_owned().into()))
    }

    fn serialize_unit_variant(
        self,
        _: &str,
        _: u32,
        name: &'static str,
    ) -> Result<Plain, fmt::Error> {
        Ok(Plain::Name(name.into()))
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &str,
        value: &T,
    ) -> Result<Plain, fmt::Error> {
        if name == SERDE_NAME { Err(fmt::Error) } else { value.serialize(self) }
    }

    refuse! {
        serialize_char(char) -> Ok,
        serialize_bytes(&[u8]) -> Ok,
        serialize_none() -> Ok,
        serialize_some<T>(&T) -> Ok,
        serialize_unit() -> Ok,
        serialize_unit_struct(&str) -> Ok,
        serialize_newtype_variant<T>(&str, u32, &str, &T) -> Ok,
        serialize_seq(Option<usize>) -> SerializeSeq,
        serialize_tuple(usize) -> SerializeTuple,
        serialize_tuple_struct(&str, usize) -> SerializeTupleStruct,
        serialize_tuple_variant(&str, u32, &str, usize) -> SerializeTupleVariant,
        serialize_map(Option<usize>) -> SerializeMap,
        serialize_struct(&str, usize) -> SerializeStruct,
        serialize_struct_variant(&str, u32, &str, usize) -> SerializeStructVariant,
    }
}
