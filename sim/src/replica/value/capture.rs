//! The serializer that makes a [`Value`].

use std::fmt::Error;

use serde::{Serialize, Serializer, ser};

use super::{Value, sort};

pub(super) struct Capture;

pub(super) struct Items(Vec<Value>);
pub(super) struct Entries(Vec<(Value, Value)>);
pub(super) struct Fields(&'static str, Vec<(&'static str, Value)>);

type Captured = Result<Value, Error>;

macro_rules! leaves {
    ($make:expr; $($method:ident: $type:ty),*) => {
        $(fn $method(self, value: $type) -> Captured {
            Ok($make(value))
        })*
    };
}

fn integer(value: impl Into<i128>) -> Value {
    Value::Integer(value.into())
}

fn atom(value: impl std::fmt::Debug) -> Value {
    Value::Atom(format!("{value:?}").into())
}

impl Serializer for Capture {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Items;
    type SerializeMap = Entries;
    type SerializeTuple = Fields;
    type SerializeTupleStruct = Fields;
    type SerializeTupleVariant = Fields;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    leaves!(integer; serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    leaves!(integer; serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    leaves!(integer; serialize_i128: i128);
    leaves!(atom; serialize_u128: u128, serialize_f32: f32, serialize_f64: f64);
    leaves!(atom; serialize_bool: bool, serialize_char: char);
    leaves!(atom; serialize_str: &str, serialize_bytes: &[u8]);

    /// The collections whose order means nothing come here, and only their type tells them apart.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Captured {
        let collection = std::any::type_name::<I>().split('<').next().unwrap_or_default();
        let items = items.into_iter().map(|item| Value::of(&item));
        let is_unordered = collection.ends_with("HashSet") || collection.ends_with("BinaryHeap");
        Ok(Value::Sequence(if is_unordered { sort(items) } else { items.collect() }))
    }

    fn serialize_none(self) -> Captured {
        Ok(Value::Atom("None".into()))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Captured {
        self.serialize_newtype_variant("", 0, "Some", value)
    }

    fn serialize_unit(self) -> Captured {
        Ok(Value::Atom("()".into()))
    }

    fn serialize_unit_struct(self, name: &'static str) -> Captured {
        Ok(Value::Atom(name.into()))
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &'static str) -> Captured {
        Ok(Value::Atom(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Captured {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Captured {
        Ok(Value::Record(variant, vec![("", Value::of(value))]))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Items, Error> {
        Ok(Items(Vec::new()))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Entries, Error> {
        Ok(Entries(Vec::new()))
    }

    fn serialize_tuple(self, _: usize) -> Result<Fields, Error> {
        Ok(Fields("", Vec::new()))
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Fields, Error> {
        Ok(Fields(name, Vec::new()))
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Fields, Error> {
        Ok(Fields(name, Vec::new()))
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Fields, Error> {
        Ok(Fields(variant, Vec::new()))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Fields, Error> {
        Ok(Fields(variant, Vec::new()))
    }
}

impl ser::SerializeSeq for Items {
    type Ok = Value;
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
        self.0.push(Value::of(item));
        Ok(())
    }

    fn end(self) -> Captured {
        Ok(Value::Sequence(self.0))
    }
}

impl ser::SerializeMap for Entries {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.0.push((Value::of(key), Value::of(&())));
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.0.last_mut().ok_or(Error)?.1 = Value::of(value);
        Ok(())
    }

    fn end(self) -> Captured {
        Ok(Value::Map(sort(self.0)))
    }
}

macro_rules! fields {
    ($($trait:ident::$method:ident($($name:ident)?)),*) => {
        $(impl ser::$trait for Fields {
            type Ok = Value;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Result<(), Error> {
                self.1.push(([$($name,)? ""][0], Value::of(value)));
                Ok(())
            }

            fn end(self) -> Captured {
                Ok(Value::Record(self.0, self.1))
            }
        })*
    };
}

fields!(
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name)
);
