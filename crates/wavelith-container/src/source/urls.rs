//! URLs in the place of paths, and the options that go with them.

use std::borrow::Cow;
use std::path::Path;

#[cfg(not(feature = "remote"))]
pub(super) use self::absent::{list, open};
#[cfg(feature = "remote")]
pub(super) use super::remote::{list, open};

const SCHEMES: [&str; 5] = ["http", "https", "s3", "gs", "az"];

/// What follows a scheme that is known, and its colon.
fn after_scheme(path: &Path) -> Option<&[u8]> {
    let text = path.as_os_str().as_encoded_bytes();
    SCHEMES.iter().find_map(|scheme| {
        let (start, rest) = text.split_at_checked(scheme.len())?;
        rest.strip_prefix(b":").filter(|_| start.eq_ignore_ascii_case(scheme.as_bytes()))
    })
}

/// Whether a path is an `http`, `https`, `s3`, `gs` or `az` URL.
pub fn is_url(path: &Path) -> bool {
    after_scheme(path).is_some_and(|rest| rest.starts_with(b"//"))
}

/// Whether a URL stands for the objects of a bucket whose keys start with its own.
pub(super) fn is_prefix(url: &Path) -> bool {
    let text = url.to_string_lossy().to_ascii_lowercase();
    let is_bucket = text.matches('/').count() == 2;
    !text.starts_with("http") && (is_bucket || text.ends_with('/'))
}

/// A path as it may be shown: a URL loses its user, password, query and fragment.
pub fn redacted(path: &Path) -> Cow<'_, Path> {
    // Mistakes count too: another scheme, a folder before it, or the one slash that Python's `pathlib` leaves.
    let text = path.to_string_lossy();
    let Some(colon) = text.find(":/").filter(|&at| at > 1) else { return path.into() };
    let (scheme, rest) = (&text[..colon], &text[colon + 1..]);
    let address = rest.trim_start_matches('/');
    let slashes = &rest[..rest.len() - address.len()];
    let authority = address.split(['/', '?', '#']).next().unwrap_or_default();
    // What follows a colon and is no port is a password, which a slash has cut short.
    let is_cut = !authority.contains(['@', ']'])
        && authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let authority = if is_cut { address } else { authority };
    let address = &address[authority.rfind('@').map_or(0, |at| at + 1)..];
    let address = address.split(['?', '#']).next().unwrap_or_default();
    Cow::Owned(format!("{scheme}:{slashes}{address}").into())
}

/// Credentials and settings for the store behind a URL, such as `region` or `anon`. They go before the
/// usual environment variables, and local files ignore them.
///
/// `Debug` shows the names and never the values.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StorageOptions(pub(super) Vec<(String, String)>);

impl StorageOptions {
    /// No options.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets an option. A name that the store does not know is an error when a URL is opened.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.push((name.into().to_ascii_lowercase(), value.into()));
        self
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for StorageOptions {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::new(), |options, (name, value)| options.with(name, value))
    }
}

impl std::fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "StorageOptions({:?})", self.0.iter().map(|(name, _)| name).collect::<Vec<_>>())
    }
}

#[cfg(not(feature = "remote"))]
mod absent {
    use std::ops::Range;
    use std::path::Path;
    use std::sync::Arc;

    use wavelith_core::{Result, bail};

    use crate::source::{Cached, StorageOptions};

    const NEEDED: &str = "URLs need the `remote` feature of the wavelith crate";

    pub fn open(_: &Path, _: &StorageOptions, _: Option<Range<u64>>) -> Result<Arc<Cached>> {
        bail!(InvalidArgument, "{NEEDED}")
    }

    pub fn list(_: &Path, _: &StorageOptions) -> Result<Vec<String>> {
        bail!(InvalidArgument, "{NEEDED}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistaken_url_keeps_its_secrets() {
        for (given, shown) in [
            ("/home/http:/host/a?sig=secret", "/home/http:/host/a"),
            ("ftp://user:secret@host/a", "ftp://host/a"),
            ("http://user:sec/ret@host/a", "http://host/a"),
            ("http://host:80/a@2x.jpg", "http://host:80/a@2x.jpg"),
            ("plain/a?b", "plain/a?b"),
        ] {
            assert_eq!(redacted(Path::new(given)), Path::new(shown));
        }
    }
}
