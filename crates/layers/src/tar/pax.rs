//! What the headers before an entry's own say of it: GNU's long names, and pax's records.
//!
//! The `tar` crate ends a record at any line break, which a name or an attribute can hold.

use std::io;

use tar::Header;

use super::archive::BLOCK;

#[derive(Default)]
pub(super) struct Extended {
    pub(super) path: Option<Vec<u8>>,
    pub(super) target: Option<Vec<u8>>,
    pub(super) modified: Option<i64>,
    pub(super) size: Option<u64>,
    pub(super) is_sparse: bool,
    pub(super) sparse_len: Option<u64>,
}

impl Extended {
    /// `headers` is all that lies between the last entry's data and this one's.
    pub(super) fn of(headers: &[u8]) -> io::Result<Self> {
        let (mut found, mut records) =
            (Self::default(), data_of(b'x', headers).unwrap_or_default());
        // Some writers count the padding.
        while records.first().is_some_and(|byte| *byte != 0) {
            let (key, value) = take_record(&mut records)
                .ok_or_else(|| io::Error::other("a pax header is not made of records"))?;
            let text = str::from_utf8(value).unwrap_or_default();
            found.is_sparse |= key.starts_with(b"GNU.sparse.");
            match key {
                b"path" => _ = found.path.get_or_insert_with(|| value.into()),
                b"linkpath" => found.target = Some(value.into()),
                b"mtime" => found.modified = text.split('.').next().and_then(|it| it.parse().ok()),
                b"size" => found.size = text.parse().ok(),
                b"GNU.sparse.name" => found.path = Some(value.into()),
                b"GNU.sparse.realsize" => found.sparse_len = text.parse().ok(),
                _ => {}
            }
        }
        let long = |kind| Some(data_of(kind, headers)?.split(|byte| *byte == 0).next()?.into());
        Ok(Self {
            path: found.path.or_else(|| long(b'L')),
            target: found.target.or_else(|| long(b'K')),
            ..found
        })
    }
}

/// The data of the header of this type.
fn data_of(wanted: u8, headers: &[u8]) -> Option<&[u8]> {
    let mut rest = &headers[headers.len() % BLOCK..];
    loop {
        let (block, data) = rest.split_at_checked(BLOCK)?;
        let header = Header::from_byte_slice(block);
        let (kind, len) = (header.entry_type(), usize::try_from(header.entry_size().ok()?).ok()?);
        if kind.as_byte() == wanted {
            return data.get(..len);
        } else if !b"xLK".contains(&kind.as_byte()) {
            return None;
        }
        rest = data.get(len.checked_next_multiple_of(BLOCK)?..)?;
    }
}

/// A record is its own length, a space, `KEY=VALUE` and a line break.
fn take_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let digits = records.split(|byte| *byte == b' ').next()?;
    let record = records.split_off(..str::from_utf8(digits).ok()?.parse().ok()?)?;
    let mut parts =
        record.get(digits.len() + 1..)?.strip_suffix(b"\n")?.splitn(2, |byte| *byte == b'=');
    parts.next().zip(parts.next())
}
