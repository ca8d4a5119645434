//! An application's value as a tree, which can be compared and shown whatever its type.

mod capture;

use std::{borrow::Cow, collections::BTreeSet, fmt};

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Integer(i128),
    /// Any other value without parts, as Rust would write it.
    Atom(Cow<'static, str>),
    Sequence(Vec<Value>),
    /// Sorted by key, so that the order of a `HashMap` does not show.
    Map(Vec<(Value, Value)>),
    /// A struct, tuple or variant, and its fields. Names are empty where it has none.
    Record(&'static str, Vec<(&'static str, Value)>),
}

/// Where sequences lie in a type: a path without keys and indices.
pub(super) type Places = BTreeSet<String>;

impl Value {
    pub(super) fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        value.serialize(capture::Capture).unwrap_or_else(|_| Self::Atom("<no value>".into()))
    }

    /// The same with every sequence sorted.
    pub(super) fn sorted(&self) -> Self {
        match self {
            Self::Sequence(items) => Self::Sequence(sort(items.iter().map(Self::sorted))),
            Self::Map(entries) => {
                Self::Map(sort(entries.iter().map(|(key, value)| (key.sorted(), value.sorted()))))
            }
            Self::Record(name, fields) => {
                Self::Record(name, fields.iter().map(|(name, it)| (*name, it.sorted())).collect())
            }
            atom => atom.clone(),
        }
    }

    /// Adds the places whose order differs in `other`, which must be the same once sorted.
    pub(super) fn find_reordered(&self, other: &Self, place: &str, found: &mut Places) {
        match (self, other) {
            _ if self == other => {}
            (Self::Sequence(left), Self::Sequence(right)) => {
                let [mut left, mut right] = [left, right]
                    .map(|items| items.iter().map(|it| (it.sorted(), it)).collect::<Vec<_>>());
                if left.iter().zip(&right).any(|(left, right)| left.0 != right.0) {
                    found.insert(place.into());
                    left.sort();
                    right.sort();
                }
                for ((_, left), (_, right)) in left.iter().zip(&right) {
                    left.find_reordered(right, &format!("{place}[]"), found);
                }
            }
            (Self::Map(left), Self::Map(right)) => {
                for ((_, left), (_, right)) in left.iter().zip(right) {
                    left.find_reordered(right, &format!("{place}[]"), found);
                }
            }
            (Self::Record(_, left), Self::Record(_, right)) => {
                for (index, ((name, left), (_, right))) in left.iter().zip(right).enumerate() {
                    left.find_reordered(right, &field(place, name, index), found);
                }
            }
            _ => {}
        }
    }

    /// The path to the first part that differs in `other`, and that part of each.
    pub(super) fn contrast(&self, other: &Self, path: String) -> (String, [String; 2]) {
        match (self, other) {
            (Self::Record(name, left), Self::Record(other_name, right))
                if name == other_name && left.len() == right.len() =>
            {
                if let Some(at) = left.iter().zip(right).position(|(left, right)| left != right) {
                    return left[at].1.contrast(&right[at].1, field(&path, left[at].0, at));
                }
            }
            (Self::Map(left), Self::Map(right)) => {
                let mut keys = left.iter().chain(right).map(|(key, _)| key);
                if let Some(key) = keys.find(|key| get(left, key) != get(right, key)) {
                    let absent = Self::Atom("absent".into());
                    let [left, right] = [left, right].map(|it| get(it, key).unwrap_or(&absent));
                    return left.contrast(right, format!("{path}[{key}]"));
                }
            }
            (Self::Sequence(left), Self::Sequence(right)) => {
                let only = |these: &[Self], those: &[Self]| {
                    Self::Sequence(these.iter().filter(|it| !those.contains(it)).cloned().collect())
                };
                let parts = [only(left, right), only(right, left)];
                if left.len().max(right.len()) > 8 && parts[0] != parts[1] {
                    return (path, parts.map(|part| format!("a sequence with {}", part.brief())));
                }
            }
            _ => {}
        }
        (path, [self.brief(), other.brief()])
    }

    pub(super) fn brief(&self) -> String {
        abridge(self.to_string())
    }
}

pub(super) fn abridge(text: String) -> String {
    match text.char_indices().nth(160) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn sort<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn get<'a>(entries: &'a [(Value, Value)], key: &Value) -> Option<&'a Value> {
    entries.binary_search_by(|(it, _)| it.cmp(key)).ok().map(|at| &entries[at].1)
}

fn field(path: &str, name: &str, index: usize) -> String {
    if name.is_empty() { format!("{path}.{index}") } else { format!("{path}.{name}") }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
            items.iter().map(show).collect::<Vec<_>>().join(", ")
        }
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Atom(text) => f.write_str(text),
            Self::Sequence(items) => write!(f, "[{}]", list(items, Self::to_string)),
            Self::Map(entries) => write!(f, "{{{}}}", list(entries, |(k, v)| format!("{k}: {v}"))),
            Self::Record(name, fields) if fields.iter().all(|(name, _)| name.is_empty()) => {
                write!(f, "{name}({})", list(fields, |(_, value)| value.to_string()))
            }
            Self::Record(name, fields) => {
                let text = format!("{name} {{ {} }}", list(fields, |(k, v)| format!("{k}: {v}")));
                f.write_str(text.trim_start())
            }
        }
    }
}
