//! Members are named `a` to `z`, then `za` to `zz`, and so on, so that names sort as indices do.

use ordercast_protocol::Name;

const LETTERS: usize = 26;

pub(super) fn name(index: usize) -> Name {
    let last = char::from(b'a' + (index % LETTERS) as u8);
    format!("{}{last}", "z".repeat(index / LETTERS)).parse().expect("letters make a name")
}

pub(super) fn index(name: &Name) -> usize {
    let (last, rest) = name.as_str().as_bytes().split_last().expect("no name is empty");
    rest.len() * LETTERS + usize::from(last - b'a')
}
