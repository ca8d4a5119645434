//! Stands between a value and a codec, to refuse what the codec would let through.
//!
//! Postcard recurses once for each level of a value, with no limit, and leaves out a skipped field
//! with no trace. Both directions count a level in the same place, on the way to a part of a value,
//! so whatever is shallow enough to encode is shallow enough to decode.

use std::{cell::Cell, fmt};

use serde::{
    Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor},
    ser,
};

use super::error::{CodecError, Refusal};

/// Any of serde's roles, at a known depth.
pub(super) struct Guard<'a, T> {
    inner: T,
    level: Level<'a>,
}

/// It is passed by value, so that it stays in a register and its checks fold away for flat types.
#[derive(Clone, Copy)]
struct Level<'a> {
    depth: usize,
    /// Postcard's errors carry no text, so the reason for a refusal is left here.
    fault: &'a Cell<Option<Refusal>>,
}

impl<'a, T> Guard<'a, T> {
    #[inline]
    pub(super) fn new(inner: T, fault: &'a Cell<Option<Refusal>>) -> Self {
        Self::at(0, inner, fault)
    }

    /// For a value that counts as being so deep in another.
    #[inline]
    pub(super) fn at(depth: usize, inner: T, fault: &'a Cell<Option<Refusal>>) -> Self {
        Level { depth, fault }.guard(inner)
    }
}

impl<'a> Level<'a> {
    #[inline]
    fn guard<T>(self, inner: T) -> Guard<'a, T> {
        Guard { inner, level: self }
    }

    /// Guards a part of the value at this level.
    #[inline]
    fn part<T, E>(self, inner: T, error: impl Fn(&'static str) -> E) -> Result<Guard<'a, T>, E> {
        if self.depth == CodecError::MAX_DEPTH {
            return Err(error(self.refuse(Refusal::TooDeep)));
        }
        Ok(Self { depth: self.depth + 1, ..self }.guard(inner))
    }

    #[cold]
    fn refuse(self, fault: Refusal) -> &'static str {
        self.fault.set(Some(fault));
        "refused"
    }
}

impl<T: Serialize + ?Sized> Serialize for Guard<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.level.guard(serializer))
    }
}

/// Methods for values that have no parts.
macro_rules! serialize_leaves {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.inner.$method($($name),*)
        }
    )*};
}

/// Methods for values that have one part.
macro_rules! serialize_wrappers {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<T>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.inner.$method($($name,)* &self.level.part(value, ser::Error::custom)?)
        }
    )*};
}

/// Methods that start a value of several parts.
macro_rules! serialize_compounds {
    ($($method:ident($($name:ident: $type:ty),*) -> $compound:ident)*) => {$(
        type $compound = Guard<'a, S::$compound>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            Ok(self.level.guard(self.inner.$method($($name),*)?))
        }
    )*};
}

type Label = &'static str;

impl<'a, S: Serializer> Serializer for Guard<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    serialize_leaves! {
        serialize_i8(v: i8) serialize_i16(v: i16) serialize_i32(v: i32) serialize_i64(v: i64)
        serialize_u8(v: u8) serialize_u16(v: u16) serialize_u32(v: u32) serialize_u64(v: u64)
        serialize_i128(v: i128) serialize_u128(v: u128) serialize_f32(v: f32) serialize_f64(v: f64)
        serialize_bool(v: bool) serialize_char(v: char) serialize_str(v: &str)
        serialize_bytes(v: &[u8]) serialize_none() serialize_unit()
        serialize_unit_struct(name: Label)
        serialize_unit_variant(name: Label, index: u32, variant: Label)
    }

    serialize_wrappers! {
        serialize_some()
        serialize_newtype_struct(name: Label)
        serialize_newtype_variant(name: Label, index: u32, variant: Label)
    }

    serialize_compounds! {
        serialize_seq(len: Option<usize>) -> SerializeSeq
        serialize_map(len: Option<usize>) -> SerializeMap
        serialize_tuple(len: usize) -> SerializeTuple
        serialize_tuple_struct(name: Label, len: usize) -> SerializeTupleStruct
        serialize_struct(name: Label, len: usize) -> SerializeStruct
        serialize_tuple_variant(name: Label, index: u32, variant: Label, len: usize)
            -> SerializeTupleVariant
        serialize_struct_variant(name: Label, index: u32, variant: Label, len: usize)
            -> SerializeStructVariant
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.inner.collect_str(value)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// The traits that take the parts of a value. Those whose parts have names can skip one.
macro_rules! compounds {
    ($($compound:ident: $($method:ident($($key:ident)?))* $(, $skip:ident)?;)*) => {$(
        impl<S: ser::$compound> ser::$compound for Guard<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(#[inline]
            fn $method<T>(&mut self, $($key: Label,)? value: &T) -> Result<(), S::Error>
            where
                T: Serialize + ?Sized,
            {
                self.inner.$method($($key,)? &self.level.part(value, ser::Error::custom)?)
            })*

            $(fn $skip(&mut self, key: Label) -> Result<(), S::Error> {
                Err(ser::Error::custom(self.level.refuse(Refusal::Skipped(key))))
            })?

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.inner.end()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeMap: serialize_key() serialize_value();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(key), skip_field;
    SerializeStructVariant: serialize_field(key), skip_field;
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Guard<'_, T> {
    type Value = T::Value;

    /// The depth is checked here, once a part turns out to exist, and not where it is asked for.
    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        self.inner.deserialize(self.level.part(deserializer, de::Error::custom)?)
    }
}

macro_rules! deserialize_leaves {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error>
        where
            V: Visitor<'de>,
        {
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

macro_rules! deserialize_compounds {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error>
        where
            V: Visitor<'de>,
        {
            self.inner.$method($($name,)* self.level.guard(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guard<'_, D> {
    type Error = D::Error;

    deserialize_leaves! {
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bool() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(name: Label)
        deserialize_identifier()
    }

    deserialize_compounds! {
        deserialize_any() deserialize_ignored_any()
        deserialize_option() deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_newtype_struct(name: Label)
        deserialize_tuple_struct(name: Label, len: usize)
        deserialize_struct(name: Label, fields: &'static [Label])
        deserialize_enum(name: Label, variants: &'static [Label])
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! visit_leaves {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, $($name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guard<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    // A codec that describes its data may find any of these where parts were expected.
    visit_leaves! {
        visit_i8(v: i8) visit_i16(v: i16) visit_i32(v: i32) visit_i64(v: i64) visit_i128(v: i128)
        visit_u8(v: u8) visit_u16(v: u16) visit_u32(v: u32) visit_u64(v: u64) visit_u128(v: u128)
        visit_f32(v: f32) visit_f64(v: f64) visit_bool(v: bool) visit_char(v: char)
        visit_str(v: &str) visit_borrowed_str(v: &'de str) visit_string(v: String)
        visit_bytes(v: &[u8]) visit_borrowed_bytes(v: &'de [u8]) visit_byte_buf(v: Vec<u8>)
        visit_none() visit_unit()
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, part: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.level.part(part, de::Error::custom)?)
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, part: D) -> Result<V::Value, D::Error> {
        self.inner.visit_newtype_struct(self.level.part(part, de::Error::custom)?)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(self.level.guard(parts))
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, parts: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(self.level.guard(parts))
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.level.guard(variant))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<T>(&mut self, seed: T) -> Result<Option<T::Value>, A::Error>
    where
        T: DeserializeSeed<'de>,
    {
        self.inner.next_element_seed(self.level.guard(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<T>(&mut self, seed: T) -> Result<Option<T::Value>, A::Error>
    where
        T: DeserializeSeed<'de>,
    {
        self.inner.next_key_seed(self.level.guard(seed))
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, A::Error> {
        self.inner.next_value_seed(self.level.guard(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Guard<'a, A> {
    type Error = A::Error;
    type Variant = Guard<'a, A::Variant>;

    #[inline]
    fn variant_seed<T>(self, seed: T) -> Result<(T::Value, Self::Variant), A::Error>
    where
        T: DeserializeSeed<'de>,
    {
        let (index, variant) = self.inner.variant_seed(seed)?;
        Ok((index, self.level.guard(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, A::Error> {
        self.inner.newtype_variant_seed(self.level.guard(seed))
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.inner.tuple_variant(len, self.level.guard(visitor))
    }

    #[inline]
    fn struct_variant<V>(self, fields: &'static [Label], visitor: V) -> Result<V::Value, A::Error>
    where
        V: Visitor<'de>,
    {
        self.inner.struct_variant(fields, self.level.guard(visitor))
    }
}
