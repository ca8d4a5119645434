//! The stored and sent form of a [`Configuration`].
//!
//! Without observers it has the four fields of version 0.1.0. With them, the top bit of the view is
//! set and two more fields follow. No view is that high, so version 0.1.0 refuses that form.

use std::fmt;

use ordercast_protocol::Member;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
    ser::SerializeStruct,
};

use super::{Admitted, Configuration, Key};

const HAS_OBSERVERS: u64 = 1 << 63;
const NAME: &str = "Roster";
const FIELDS: &[&str] = &["view", "voters", "next", "learners", "observers", "abstainers"];

impl Serialize for Configuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (flag, fields) = if self.has_observers() { (HAS_OBSERVERS, 6) } else { (0, 4) };
        let mut form = serializer.serialize_struct(NAME, fields)?;
        form.serialize_field("view", &(self.view | flag))?;
        form.serialize_field("voters", &self.voters)?;
        form.serialize_field("next", &self.next)?;
        form.serialize_field("learners", &self.learners)?;
        if self.has_observers() {
            form.serialize_field("observers", &self.observers)?;
            form.serialize_field("abstainers", &self.abstainers)?;
        }
        form.end()
    }
}

impl<'de> Deserialize<'de> for Configuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Form { view, voters, next, learners, observers, abstainers } =
            deserializer.deserialize_struct(NAME, FIELDS, FormVisitor)?;
        Ok(Self { view: view & !HAS_OBSERVERS, voters, next, learners, observers, abstainers })
    }
}

#[derive(Deserialize)]
struct Form {
    view: u64,
    voters: Vec<Admitted>,
    next: Vec<Admitted>,
    learners: Vec<Member>,
    #[serde(default)]
    observers: Vec<Admitted>,
    #[serde(default)]
    abstainers: Vec<Key>,
}

struct FormVisitor;

impl<'de> Visitor<'de> for FormVisitor {
    type Value = Form;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a configuration")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Form, A::Error> {
        let fields = &mut fields;
        let view: u64 = field(fields)?;
        let (voters, next, learners) = (field(fields)?, field(fields)?, field(fields)?);
        let (observers, abstainers) = match view & HAS_OBSERVERS {
            0 => Default::default(),
            _ => (field(fields)?, field(fields)?),
        };
        Ok(Form { view, voters, next, learners, observers, abstainers })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Form, A::Error> {
        Form::deserialize(MapAccessDeserializer::new(fields))
    }
}

fn field<'de, A: SeqAccess<'de>, T: Deserialize<'de>>(fields: &mut A) -> Result<T, A::Error> {
    fields.next_element()?.ok_or_else(|| A::Error::custom("a configuration lacks a field"))
}
