//! What a pax header says of the members that follow it.

use super::sparse::Layout;
use crate::Error;

#[derive(Default)]
pub(super) struct Extended {
    pub(super) path: Option<Vec<u8>>,
    pub(super) target: Option<Vec<u8>>,
    pub(super) modified: Option<i64>,
    pub(super) size: Option<u64>,
    pub(super) sparse: Layout,
}

impl Extended {
    /// From the header's data.
    pub(super) fn read(mut records: &[u8]) -> Result<Self, Error> {
        let mut extended = Self::default();
        // Some writers count the padding.
        while records.first().is_some_and(|byte| *byte != 0) {
            take_record(&mut records)
                .and_then(|(key, value)| extended.set(key, value))
                .ok_or_else(|| Error::new("it is damaged: a pax header has a bad record"))?;
        }
        Ok(extended)
    }

    /// Returns `None` if a size or an offset is not a number.
    fn set(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let text = str::from_utf8(value).unwrap_or_default();
        match key {
            b"path" => self.path = Some(value.into()),
            b"linkpath" => self.target = Some(value.into()),
            b"mtime" => self.modified = text.split('.').next().and_then(|it| it.parse().ok()),
            b"size" => self.size = Some(text.parse().ok()?),
            b"GNU.sparse.name" => self.sparse.name = Some(value.into()),
            b"GNU.sparse.major" => self.sparse.map_is_in_data = text != "0",
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                self.sparse.len = Some(text.parse().ok()?);
            }
            b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                for number in text.split(',') {
                    self.sparse.map.push(number.parse().ok()?);
                }
            }
            _ => {}
        }
        Some(())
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
