//! Reads a zip file into a draft.

use std::io::{self, Cursor, Read};
use std::time::UNIX_EPOCH;

use zip::read::ZipFile;
use zip::result::ZipError;
use zip::{ExtraField, ZipArchive};

use super::archive::damaged;
use super::builder::Draft;
use super::{Kind, Node, quoted};
use crate::Error;

/// A byte more than the longest target of a symlink.
const MAX_TARGET: u64 = 4096;

fn refused(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => damaged(error),
        ZipError::InvalidArchive(reason) => {
            Error::new(format_args!("it is damaged or cut off: {reason}"))
        }
        other => Error::new(format_args!("{other}; make it with `zip -r`, without a password")),
    }
}

pub(super) fn load(draft: &mut Draft, input: impl Read) -> Result<(), Error> {
    // The list of members is at the end. Deflating can make a file slightly larger.
    let (most, mut bytes) = (draft.max_size.saturating_mul(2).saturating_add(1 << 20), Vec::new());
    if input.take(most).read_to_end(&mut bytes).map_err(damaged)? as u64 == most {
        return Err(draft.too_large());
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(refused)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(refused)?;
        let mut path = member.name_raw().to_vec();
        // Some programs for Windows write its separator.
        if member.unix_mode().is_none_or(|_| is_from_dos(&member)) && !path.contains(&b'/') {
            path.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
        }
        let kind = contents(draft, &mut member, &path).map_err(|it| it.within(quoted(&path)))?;
        let usual = if path.ends_with(b"/") { 0o755 } else { 0o644 };
        let permissions = member.unix_mode().filter(|_| !is_from_dos(&member)).unwrap_or(usual);
        draft.add(&path, Node::new(kind, permissions, modified(&member).unwrap_or(0)))?;
    }
    Ok(())
}

fn is_from_dos(member: &ZipFile<'_, impl Read>) -> bool {
    member.system() != zip::System::Unix
}

fn contents(
    draft: &mut Draft,
    member: &mut ZipFile<'_, impl Read>,
    path: &[u8],
) -> Result<Kind, Error> {
    let (len, mut target) = (member.size(), Vec::new());
    let kind = if path.ends_with(b"/") {
        return Ok(Kind::directory());
    } else if member.is_symlink() {
        member.take(MAX_TARGET).read_to_end(&mut target).map_err(damaged)?;
        Kind::Symlink(target.into())
    } else {
        draft.store(len, &[(0, len)], &mut *member)?
    };
    // The checksum is tested at the end.
    match io::copy(&mut member.take(1), &mut io::sink()).map_err(damaged)? {
        0 => Ok(kind),
        _ => Err(Error::new("it is damaged: it is longer than it says")),
    }
}

/// A member's time. The plain field has no time zone, and is taken as UTC.
fn modified(member: &ZipFile<'_, impl Read>) -> Option<i64> {
    let exact = member.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time(),
        _ => None,
    });
    exact.map(i64::from).or_else(|| {
        let time = humantime::parse_rfc3339_weak(&member.last_modified()?.to_string()).ok()?;
        time.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
    })
}
