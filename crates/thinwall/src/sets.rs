//! What functions take and return.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

/// What the host keeps for an item besides its bytes, as far as limits are concerned.
pub(crate) const ITEM_COST: usize = 64;

/// Bytes with a name and a key. Clones share the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Item {
    name: OsString,
    key: u32,
    data: Bytes,
}

/// Items under one name, in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Set {
    pub(crate) name: String,
    pub(crate) items: Vec<Item>,
}

impl Item {
    /// Makes an item with the key 0. The name can be any bytes, or none, and need not be unique.
    pub fn new(name: impl Into<OsString>, data: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), key: 0, data: data.into().into() }
    }

    /// Sets the number by which a composition can group items.
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key, ..self }
    }

    /// The item's name. In an output, that is the guest's choice, so to store the item use
    /// [`Set::file_names`].
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// The number by which a composition can group items.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// The bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The bytes, which are copied only if a clone has them too.
    pub fn into_data(self) -> Vec<u8> {
        self.data.into()
    }

    /// The bytes for which the item counts against a limit.
    pub(crate) fn cost(&self) -> usize {
        ITEM_COST + self.name.len() + self.data.len()
    }
}

impl Set {
    /// A set of these items.
    pub fn new(name: impl Into<String>, items: impl IntoIterator<Item = Item>) -> Self {
        Self { name: name.into(), items: items.into_iter().collect() }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its items.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// Its items, to keep.
    pub fn into_items(self) -> Vec<Item> {
        self.items
    }

    /// For each item, a name that is safe for a file in any directory, and unlike the others.
    ///
    /// A slash, a `%`, a first dot and whatever is not printable text become `%` and two hex
    /// digits. An empty name becomes the item's position. One that is taken or too long is
    /// cut to 200 bytes, and gets `%~` and that position.
    pub fn file_names(&self) -> Vec<String> {
        let mut taken = HashSet::new();
        let name = |(position, item): (usize, &Item)| {
            let name = if item.name.is_empty() { position.to_string() } else { escape(&item.name) };
            if name.len() <= 255 && taken.insert(name.clone()) {
                return name;
            }
            format!("{}%~{position}", &name[..name.floor_char_boundary(200)])
        };
        self.items.iter().enumerate().map(name).collect()
    }
}

/// Makes a name safe for a file, with the `%` escapes that [`Set::file_names`] describes.
pub(crate) fn escape(name: &OsStr) -> String {
    fn in_hex(to: &mut String, bytes: &[u8]) {
        bytes.iter().for_each(|byte| _ = write!(to, "%{byte:02X}"));
    }

    let mut escaped = String::new();
    for chunk in name.as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            // The two ranges are bidirectional controls, which would reorder the text around them.
            let is_special =
                matches!(c, '/' | '%' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match is_special || c.is_control() || c == '.' && escaped.is_empty() {
                true => in_hex(&mut escaped, c.encode_utf8(&mut [0; 4]).as_bytes()),
                false => escaped.push(c),
            }
        }
        in_hex(&mut escaped, chunk.invalid());
    }
    escaped
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, key, data } = self;
        f.debug_struct("Item")
            .field("name", name)
            .field("key", key)
            .field("len", &data.len())
            .finish()
    }
}
