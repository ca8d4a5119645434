//! Where a member learns the addresses of the others, and its own name.

use std::{io, pin::Pin};

use ordercast_protocol::{InvalidName, Name};

use crate::Address;

/// A source of addresses to join through, such as a registry or a cloud's API. Give it to
/// [`Config::discover`](crate::Config::discover). A closure that returns a future is one too.
///
/// ```
/// use ordercast::{Address, Config};
///
/// let from_file = || async {
///     let text = std::fs::read_to_string("members.txt")?;
///     text.split_whitespace().map(|it| it.parse::<Address>().map_err(std::io::Error::other)).collect()
/// };
/// let config = Config::new("a", "127.0.0.1:7001").discover(from_file);
/// ```
pub trait Discovery: Send + Sync + 'static {
    /// Where members listen at this moment. The list may have this member, or be empty.
    ///
    /// # Errors
    /// The list is not known. The member then keeps the last one, and does not found a group. The same
    /// holds if there is no answer in five seconds.
    fn addresses(&self) -> impl Future<Output = io::Result<Vec<Address>>> + Send;
}

impl<F, A> Discovery for F
where
    F: Fn() -> A + Send + Sync + 'static,
    A: Future<Output = io::Result<Vec<Address>>> + Send,
{
    fn addresses(&self) -> impl Future<Output = io::Result<Vec<Address>>> + Send {
        self()
    }
}

/// A [`Discovery`] of any type.
pub(crate) trait AnyDiscovery: Send + Sync {
    fn addresses(&self) -> Pin<Box<dyn Future<Output = io::Result<Vec<Address>>> + Send + '_>>;
}

impl<D: Discovery> AnyDiscovery for D {
    fn addresses(&self) -> Pin<Box<dyn Future<Output = io::Result<Vec<Address>>> + Send + '_>> {
        Box::pin(Discovery::addresses(self))
    }
}

/// This host's name, as the name of a member that is started like all the others.
///
/// # Errors
/// No member can have that name.
pub fn host_name() -> Result<Name, InvalidName> {
    gethostname::gethostname().to_string_lossy().parse()
}
