use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    compact::{decode, encode, encode_checked},
    error::{Fault, Refusal},
    *,
};
use crate::{
    Machine,
    driver::{Encoded, Replicator, Settings},
    map::{Command, Map},
    snapshot,
    state::State,
};

/// Recurses in every way that serde has.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Newtype(Box<Tree>),
    Tuple(Box<Tree>, u8),
    Struct { next: Box<Tree> },
    Option(Option<Box<Tree>>),
    Seq(Vec<Tree>),
    Key(BTreeMap<Tree, u8>),
    Value(BTreeMap<u8, Tree>),
    Pair(Box<(u8, Tree)>),
    Wrapped(Box<Wrapped>),
    Fields(Box<Fields>),
    Unnamed(Box<Unnamed>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Wrapped(Tree);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fields {
    next: Tree,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Unnamed(u8, Tree);

type Wrap = fn(Tree) -> Tree;

/// Each way to wrap a tree, and the levels that it adds.
const WRAPS: [(Wrap, usize); 11] = [
    (|next| Tree::Newtype(next.into()), 1),
    (|next| Tree::Tuple(next.into(), 1), 1),
    (|next| Tree::Struct { next: next.into() }, 1),
    (|next| Tree::Option(Some(next.into())), 2),
    (|next| Tree::Seq(vec![next]), 2),
    (|next| Tree::Key([(next, 1)].into()), 2),
    (|next| Tree::Value([(1, next)].into()), 2),
    (|next| Tree::Pair((1, next).into()), 2),
    (|next| Tree::Wrapped(Wrapped(next).into()), 2),
    (|next| Tree::Fields(Fields { next }.into()), 2),
    (|next| Tree::Unnamed(Unnamed(1, next).into()), 2),
];

#[test]
fn both_directions_have_the_same_limit_and_the_bytes_are_postcards() {
    for (wrap, levels) in WRAPS {
        let deepest = (0..CodecError::MAX_DEPTH / levels).fold(Tree::Leaf, |tree, _| wrap(tree));
        assert_eq!(encode_checked(&deepest).unwrap(), postcard::to_stdvec(&deepest).unwrap());

        let too_deep = Tree::Newtype(deepest.into());
        let refusal = Some(CodecError(Fault::Refused(Refusal::TooDeep)));
        assert_eq!(encode(&too_deep, &mut BytesMut::new()).err(), refusal);
        assert_eq!(decode::<Tree>(&postcard::to_stdvec(&too_deep).unwrap()).err(), refusal);
    }
}

#[test]
fn an_empty_collection_at_the_limit_has_no_part_beyond_it() {
    let deepest = (1..CodecError::MAX_DEPTH).fold(Tree::Seq(vec![]), |tree, _| WRAPS[0].0(tree));
    assert_eq!(decode(&encode_checked(&deepest).unwrap()), Ok(deepest));
}

#[test]
fn types_with_a_compact_form_keep_it() {
    let value = ("127.0.0.1:7001".parse::<std::net::SocketAddr>().unwrap(), u128::MAX, 'é', 0.5);
    let bytes = encode_checked(&value).unwrap();
    assert_eq!(bytes, postcard::to_stdvec(&value).unwrap());
    assert_eq!(decode(&bytes), Ok(value));
}

fn described<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, CodecError> {
    let mut bytes = BytesMut::new();
    described::encode(value, &mut bytes)?;
    described::decode_at(0, &bytes)
}

#[test]
fn messagepack_has_the_same_limit_on_depth() {
    for (wrap, levels) in WRAPS {
        let deepest = (0..CodecError::MAX_DEPTH / levels - 1).fold(Tree::Leaf, |it, _| wrap(it));
        assert_eq!(described::<Tree>(&deepest).as_ref(), Ok(&deepest));
        let refusal = CodecError(Fault::Refused(Refusal::TooDeep));
        assert_eq!(described::<Tree>(&wrap(wrap(deepest))), Err(refusal));
    }
}

#[test]
fn messagepack_reads_types_that_have_grown_or_been_reordered() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Old {
        Put { key: String, value: u8 },
        Clear,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum New {
        Clear,
        Delete(String),
        Put {
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            tags: Vec<String>,
            value: u64,
            key: String,
        },
    }
    let old = Old::Put { key: "k".into(), value: 7 };
    let new = |tags| New::Put { tags, value: 7, key: "k".into() };
    assert_eq!(described(&old), Ok(new(vec![])));
    assert_eq!(described(&new(vec!["x".into()])), Ok(old));
    assert_eq!(described(&Old::Clear), Ok(New::Clear));
    let unknown = described::<Old>(&New::Delete("k".into())).unwrap_err();
    assert!(unknown.to_string().contains("unknown variant `Delete`"), "{unknown}");
}

#[test]
fn messagepack_carries_what_postcard_cannot() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Open {
            #[serde(flatten)]
            rest: BTreeMap<String, Either>,
        },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Number(i64),
        Text(String),
    }
    let rest = [("a".into(), Either::Number(-1)), ("b".into(), Either::Text("é".into()))].into();
    let value = Tagged::Open { rest };
    assert_eq!(described::<Tagged>(&value).as_ref(), Ok(&value));
    assert_eq!(described::decode_at::<u8>(0, &[1, 2]), Err(CodecError(Fault::Trailing(1))));
}

#[test]
fn a_map_can_keep_the_deepest_value_that_a_command_may_bring() {
    type Trees = Map<u8, Tree>;
    let put = |levels| Command::put(0, (0..levels).fold(Tree::Leaf, |tree, _| WRAPS[0].0(tree)));
    let summary =
        Replicator::<_, ()>::new(Trees::default(), Settings::new("a".parse().unwrap(), 0))
            .summary();
    let is_taken = |levels: &usize| Encoded::new::<Trees>(&put(*levels), None, &summary).is_ok();
    let (mut map, mut state) = (Trees::default(), State::new(1, 1));
    let deepest = (0..CodecError::MAX_DEPTH).rfind(is_taken).unwrap();
    map.apply(put(deepest), &mut state.context(None));
    assert!(deepest > 200 && snapshot::draft(&map, &state).into_bytes().is_ok());
}
