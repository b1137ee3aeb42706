//! The entries that `getdents64` returns.

/// The bytes before the name.
const HEADER: usize = 19;

/// A `struct linux_dirent64`.
pub struct Entry<'a> {
    pub inode: [u8; 8],
    pub next_offset: i64,
    pub size: usize,
    pub kind: u8,
    /// With its NUL and padding.
    pub name: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.first_chunk::<HEADER>()?;
        let size = u16::from_le_bytes([header[16], header[17]]).into();
        Some(Self {
            inode: *header.first_chunk()?,
            next_offset: i64::from_le_bytes(*header[8..].first_chunk()?),
            size,
            kind: header[18],
            name: bytes.get(HEADER..size)?,
        })
    }
}
